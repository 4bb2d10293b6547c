"""How much memory this process may take."""

from pathlib import Path

import psutil

GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> int:
    """The machine's, or less under a container's, Slurm's or systemd's control group, of version 2 or 1."""
    paths = [Path(line.split(":", 2)[2].lstrip("/")) for line in _lines(OWN_GROUPS)]
    groups = {group for path in paths for group in (path, *path.parents)}
    files = [GROUPS / group / "memory.max" for group in groups]
    files += [GROUPS / "memory" / group / "memory.limit_in_bytes" for group in groups]
    return min(
        [psutil.virtual_memory().total, *(int(line) for file in files for line in _lines(file) if line.isdigit())]
    )


def _lines(path: Path) -> list[str]:
    return path.read_text().splitlines() if path.exists() else []
