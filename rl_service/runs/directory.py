"""A run directory: which job it belongs to, and its checkpoints."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rl_service.checkpoint import read_checkpoint, write_checkpoint
from rl_service.errors import InputError
from rl_service.files import (
    BEST,
    CHECKPOINTS,
    FINAL,
    FORMAT,
    IDENTITY,
    JOB,
    METRICS,
    RESULT,
    check_format,
    write_json,
    write_text,
)
from rl_service.jobs.files import flattened, read_job, to_yaml
from rl_service.jobs.upgrade import upgraded_job
from rl_service.runs.metrics import MetricsFile

CHECKPOINTS_KEPT = 2  # the one before the newest is the way out of a damaged disk block


def read_identity(path: Path) -> dict[str, Any] | None:
    """The stamp of a run or a sweep: its format, its id, and the job as it was first asked for."""
    if not path.exists():
        return None
    try:
        identity = json.loads(path.read_bytes())
        check_format(identity["format"], path)
    except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error})") from None
    return identity


def continued_job(
    stored: dict[str, Any], named_keys: list[str], requested: Mapping[str, Any], resolved: dict[str, Any], owner: str
) -> dict[str, Any]:
    """The stored job, with the new `resources` and any larger `steps`. Any other change is refused.

    Settings that neither command named keep their stored values, so schedules keep their lengths, and a
    preset that was retuned since does not block the run.
    """
    named = [*named_keys, *flattened(requested)]
    old, new = flattened(stored), flattened(resolved)
    for key in old | new:
        is_named = any(key == name or key.startswith(f"{name}.") for name in named)
        if is_named and old.get(key) != new.get(key) and key.partition(".")[0] not in ("resources", "steps"):
            raise InputError(
                f"{key} is {new.get(key)!r}, but {owner} has {old.get(key)!r}; restore it, or choose another --out"
            )
    steps = resolved["steps"] if requested.get("steps") else stored["steps"]
    if steps < stored["steps"]:
        raise InputError(f"steps is {steps}, but {owner} has {stored['steps']}; it can only grow")
    return stored | {"steps": steps, "resources": resolved["resources"]}


class RunDirectory:
    def __init__(self, path: Path, name: str | None = None) -> None:
        self.path, self.name = path, name or str(path)
        self.identity = read_identity(path / IDENTITY)
        self.metrics = MetricsFile(path / METRICS)

    def stored_job(self) -> dict[str, Any] | None:
        return upgraded_job(read_job(self.path / JOB)) if self.identity and (self.path / JOB).exists() else None

    def job_to_continue(self, requested: Mapping[str, Any], resolved: dict[str, Any]) -> dict[str, Any]:
        """The job to run here, given the one that the user asked for."""
        stored = self.stored_job()
        if not (self.identity and stored):
            for name in (JOB, RESULT, METRICS, CHECKPOINTS, FINAL, BEST):
                if not self.identity and (self.path / name).exists():
                    raise InputError(f"--out: {self.name} holds {name} but is not a run; choose another directory")
            return resolved
        return continued_job(stored, self.identity["named_keys"], requested, resolved, f"the run in {self.name}")

    def begin(self, requested: Mapping[str, Any], job: dict[str, Any]) -> None:
        """Record the job, and withdraw a result that it supersedes."""
        if not (self.identity and (self.path / JOB).exists()):
            self.identity = {"format": FORMAT, "id": uuid.uuid4().hex, "named_keys": list(flattened(requested))}
        write_json(self.path / IDENTITY, self.identity | {"format": FORMAT})
        (self.path / RESULT).unlink(missing_ok=True)
        write_text(self.path / JOB, to_yaml(job))

    def result(self) -> dict[str, Any] | None:
        return json.loads((self.path / RESULT).read_bytes()) if (self.path / RESULT).exists() else None

    def checkpoints(self) -> list[Path]:
        return sorted((self.path / CHECKPOINTS).glob("[0-9]*.npz"))

    def load_checkpoint(self) -> dict[str, Any] | None:
        paths = self.checkpoints()
        fallback = f"resume from step {int(paths[-2].stem):,}" if len(paths) > 1 else "start again"
        return read_checkpoint(paths[-1], f"; delete it to {fallback}") if paths else None

    def drop_checkpoints(self) -> None:
        for path in self.checkpoints():
            path.unlink()

    def save_checkpoint(self, env_steps: int, state: dict[str, Any]) -> None:
        folder = self.path / CHECKPOINTS
        folder.mkdir(exist_ok=True)
        self.metrics.flush()
        write_checkpoint(folder / f"{env_steps:012d}.npz", state)
        for old in [*self.checkpoints()[:-CHECKPOINTS_KEPT], *folder.glob(".*.partial")]:
            old.unlink()
