"""A run's checkpoints. Replay lies beside them in parts, which they share until the ring overwrites them."""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import REPLAY
from rl_service.saved.checkpoint import read_checkpoint, write_checkpoint

if TYPE_CHECKING:
    from rl_service.training.replay import Part
    from rl_service.training.weights import Arrays

CHECKPOINT_NAME = "[0-9]" * 12 + ".npz"
PART_NAME = re.compile(r"\.?[0-9a-f]{32}\.npz(\.partial)?")


class Checkpoints:
    """A part's file is never changed, is whole before a checkpoint names it, and goes only once none does."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.replay = folder, folder / REPLAY

    def paths(self) -> list[Path]:
        return sorted(self.folder.glob(CHECKPOINT_NAME))

    def load(self) -> dict[str, Any] | None:
        """The newest one's state, without replay's rows."""
        paths = self.paths()
        return read_checkpoint(paths[-1], f"; delete it to {_fallback(paths[:-1])}") if paths else None

    def load_replay(self) -> Iterator[tuple[Part, Arrays]]:
        """The newest one's, a part at a time."""
        *earlier, newest = self.paths()
        for name, part in read_checkpoint(newest, only=REPLAY).items():
            try:
                stored = read_checkpoint(self.replay / name)
                if stored.get("name") != name:
                    raise InputError(f"the checkpoint {self.replay / name} is corrupt (it is another file)")
            except InputError as damage:
                sound = [path for path in earlier if name not in _parts_of(path)]
                spoilt = " and ".join(str(path) for path in [*earlier, newest] if path not in sound)
                raise InputError(f"{damage}; restore it, or delete {spoilt} to {_fallback(sound)}") from None
            yield part, stored["rows"]

    def save(
        self, env_steps: int, state: dict[str, Any], parts: Sequence[Part], rows_of: Callable[[Part], Arrays]
    ) -> None:
        """The one before is kept, as the way out of a damaged disk block. Older ones go first, to make room."""
        self.folder.mkdir(exist_ok=True)
        path, paths = self.folder / f"{env_steps:012d}.npz", self.paths()
        # Only the newest is trusted: it is of this run's own past, whatever a kill has left lying about.
        written = _parts_of(paths[-1]) if paths else {}
        self._delete([each for each in paths if each != path][:-1])
        files = {self._file_for(part, written, rows_of): part for part in parts}
        write_checkpoint(path, state | {REPLAY: files})
        if path in paths:  # the one that it replaced had parts of its own
            self._delete([])

    def drop(self) -> None:
        self._delete(self.paths())
        with suppress(OSError):
            self.replay.rmdir()

    def _file_for(self, part: Part, written: dict[str, Part], rows_of: Callable[[Part], Arrays]) -> str:
        for name, earlier in written.items():
            if part == earlier and part["version"] is not None and (self.replay / name).exists():
                return name
        name = f"{uuid.uuid4().hex}.npz"
        self.replay.mkdir(exist_ok=True)
        write_checkpoint(self.replay / name, {"name": name, "rows": rows_of(part)})
        return name

    def _delete(self, checkpoints: Sequence[Path]) -> None:
        """With them go the parts that no other names, and what a kill left half written."""
        for path in [*checkpoints, *self.folder.glob(f".{CHECKPOINT_NAME}.partial")]:
            path.unlink()
        try:
            needed = {name for path in self.paths() for name in read_checkpoint(path, only=REPLAY)}
        except InputError:
            return  # it may be readable again later, and need any of them
        for path in list(self.replay.glob("*")):
            if PART_NAME.fullmatch(path.name) and path.name not in needed:
                path.unlink()


def _parts_of(checkpoint: Path) -> dict[str, Part]:
    """By file name; none, if it is damaged."""
    try:
        return read_checkpoint(checkpoint, only=REPLAY)
    except InputError:
        return {}


def _fallback(sound: Sequence[Path]) -> str:
    return f"resume from step {int(sound[-1].stem):,}" if sound else "start again"
