"""Files that a command is asked to write."""

from collections.abc import Sequence
from pathlib import Path

from rl_service.helpers.errors import InputError


def output_file(option: str, name: str, suffixes: Sequence[str]) -> Path:
    """The suffix also keeps a slip from overwriting a policy or a job."""
    path = Path(name).expanduser()
    if "://" in name or path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{option}: '{name}' should be a local file whose name ends in {' or '.join(suffixes)}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{option}: cannot create {path.parent}: {error.strerror}") from None
    return path
