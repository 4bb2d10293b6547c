"""A report's folder. It may hold a user's files too, so the report replaces only its own, and all of them or none.

The new files are first written to a staging folder. Once their list is there as well, they are the report:
readers prefer them, and whoever writes next finishes moving them into place.
"""

import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import FORMAT, atomic_write, digest, read_stamped, reading, write_json

PAGE, MANIFEST, FIGURES, TABLES, DATA = "report.html", "report.json", "figures", "tables", "data"
SETTINGS, CURVES, FINALS = f"{DATA}/settings.json", f"{DATA}/curves.csv", f"{DATA}/finals.csv"
STAGING = "rl-service-report.partial"
OWN_NAMES = (PAGE, MANIFEST, FIGURES, TABLES, DATA, STAGING)


def current(folder: Path, name: str) -> Path:
    """Where the report's file of this name is now."""
    staged = folder / STAGING / name
    return staged if (folder / STAGING / MANIFEST).exists() and staged.exists() else folder / name


def replace_report(folder: Path, files: Mapping[str, bytes], publish: Callable[[], None]) -> None:
    _move_into_place(folder)
    publish()
    ours = _own_files(folder)
    for name in files:
        path = folder / name
        if name not in ours and (path.exists() or path.is_symlink() or path.parent.is_file()):
            raise InputError(
                f"--out: it holds {name}, which no report wrote, or which was edited since; move that away, or choose "
                "another directory"
            )
    for name, content in files.items():
        (path := folder / STAGING / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
    publish()
    digests = {name: digest(content) for name, content in files.items()}
    try:
        write_json(folder / STAGING / MANIFEST, {"format": FORMAT, "files": digests})
        publish()
    finally:
        _move_into_place(folder)


def _listed(manifest: Path) -> dict[str, str | None]:
    """Each file's digest. Format 1 had none, and left out the page."""
    with reading(manifest):
        files = (read_stamped(manifest) or {"files": {}})["files"]
        listed = dict(files) if isinstance(files, dict) else dict.fromkeys([*files, PAGE])
        return {name: written for name, written in listed.items() if name.startswith(OWN_NAMES) and ".." not in name}


def _own_files(folder: Path) -> set[str]:
    """Those that are as a report wrote them. Its data stays its own when a spreadsheet has saved it again."""
    listed = {name: written for name, written in _listed(folder / MANIFEST).items() if (folder / name).is_file()}
    ours = {name for name, written in listed.items() if written in (None, digest((folder / name).read_bytes()))}
    return ours | {SETTINGS, CURVES, FINALS} if "settings" in (read_stamped(folder / SETTINGS) or {}) else ours


def _move_into_place(folder: Path) -> None:
    staging = folder / STAGING
    if (staging / MANIFEST).exists():
        names = _listed(staging / MANIFEST)
        for stale in sorted(_own_files(folder) - names.keys()):  # or it would pass for part of the new report
            (folder / stale).unlink(missing_ok=True)
        for name in [*names, MANIFEST]:
            if (staging / name).exists():
                (folder / name).parent.mkdir(exist_ok=True)
                (staging / name).replace(folder / name)
    if staging.exists():
        shutil.rmtree(staging)
