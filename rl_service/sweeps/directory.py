"""A sweep directory: sweep.json says what was asked for, and lists every trial planned so far."""

import json
import re
import shutil
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import CHECKPOINTS, FORMAT, IDENTITY, RESULT, SWEEP, read_stamped, reading, write_text
from rl_service.jobs.files import flattened, layered, nested
from rl_service.jobs.identity import continued_fingerprint, continued_job
from rl_service.jobs.upgrade import upgraded_job
from rl_service.runs.checkpoints import CHECKPOINT_NAME
from rl_service.runs.directory import cannot_extend
from rl_service.storage.workspace import Workspace
from rl_service.sweeps.grid import Cell, Grid
from rl_service.sweeps.trial import Planned, Trial

STUDIES, SUMMARY, REPORT = "optuna.db", "summary.csv", "report"
OWN_FILES = (SWEEP, STUDIES, SUMMARY, REPORT, IDENTITY)  # all that the driver needs from a storage URI
WINNERS = "winner*.yaml"
DEFAULTED_KEYS = r"^(team_mean_over|adapter)$|^(teams\..+\.)?training\.(?!schedule_steps$)"


class SweepDirectory:
    """Nothing is written until `save`, so a refused command leaves the sweep as it was."""

    def __init__(self, workspace: Workspace, grid: Grid, allow_changed_code: bool = False) -> None:
        self.workspace, self.owner, self.allow_changed_code = (
            workspace,
            f"the sweep in {workspace.name}",
            allow_changed_code,
        )
        stored = read_stamped(workspace.path / SWEEP)
        self.asked = _plain(_asked(grid))
        if not stored:
            self._check_unused()
            stored = {"id": uuid.uuid4().hex, "asked": self.asked, "jobs": {}, "trials": []}
        with reading(workspace.path / SWEEP):
            self.id: str = stored["id"]
            self.jobs = {
                folder: planned | {"job": upgraded_job(planned["job"])} for folder, planned in stored["jobs"].items()
            }
            self.entries = {entry["path"]: entry for entry in stored["trials"]}
            asked = {key: stored["asked"][key] for key in self.asked}
        self._check_continues(asked)

    def settle(self, folder: str, cell: Cell, planned: Planned) -> Planned:
        """A setting stays as it was first resolved, so seeds that are added later train just like the first."""
        kept = self.jobs.setdefault(folder, {"named_keys": list(flattened(cell.job)), "job": _plain(planned.job)})
        job = continued_job(kept["job"], kept["named_keys"], cell.job, _plain(planned.job), self.owner)
        if job["steps"] > kept["job"]["steps"]:
            self._check_extendable(folder)
        stored = kept.get("fingerprint", {})
        fingerprint = continued_fingerprint(stored, planned.fingerprint, self.owner, self.allow_changed_code)
        kept |= {"job": job, "fingerprint": fingerprint}
        return replace(planned, job=kept["job"] | {"env_config": planned.job["env_config"]})

    def _check_extendable(self, folder: str) -> None:
        """Now, before sweep.json takes the larger `steps` for good."""
        for run in self._finished_for_good:
            if run.as_posix() in self.entries and run.parts[:2] in (("trials", folder), ("confirmation", folder)):
                raise cannot_extend(f"{run} of {self.owner}")

    @cached_property
    def _finished_for_good(self) -> set[Path]:
        """Runs with a result and no checkpoint."""
        names = [Path(name) for name in self.workspace.names()]
        saved = {name.parent.parent for name in names if name.match(f"{CHECKPOINTS}/{CHECKPOINT_NAME}")}
        return {name.parent for name in names if name.name == RESULT} - saved

    def add(self, trials: Iterable[Trial]) -> None:
        self.entries |= {trial.path: trial.entry for trial in trials}

    def withdraw(self, folder: str) -> None:
        """A setting that is no longer the winner drops out of the report; its runs stay."""
        for path, entry in self.entries.items():
            if path.startswith(f"{folder}/"):
                entry["role"] = "search"

    def save(self) -> None:
        trials = list(self.entries.values())
        manifest = {"format": FORMAT, "id": self.id, "trials": trials, "asked": self.asked, "jobs": self.jobs}
        write_text(self.workspace.path / SWEEP, json.dumps(manifest, default=str) + "\n")
        self.workspace.publish()

    def check_room(self, needed: int) -> None:
        """Refuse a sweep whose checkpoints would fill the disk, and so fail every trial from then on."""
        taken = sum(path.stat().st_size for path in self.workspace.path.rglob(f"{CHECKPOINTS}/**/*.npz"))
        if needed - taken > (free := shutil.disk_usage(self.workspace.path).free):
            raise InputError(
                f"--out: the trials' checkpoints would take {(needed - taken) / 1e9:,.1f} GB, and its disk has "
                f"{free / 1e9:,.1f} GB free; choose another disk, or add resources.lean_checkpoints=true"
            )

    def _check_unused(self) -> None:
        for name in (*OWN_FILES, *(path.name for path in self.workspace.path.glob(WINNERS))):
            if (self.workspace.path / name).exists():
                raise InputError(
                    f"--out: {self.workspace.name} holds {name} but is not a sweep; choose another directory"
                )

    def _check_continues(self, old: Mapping[str, Any]) -> None:
        new = self.asked
        if lost := sorted(set(old["seeds"]) - set(new["seeds"])):
            raise InputError(f"seeds leaves out {lost[0]}, which {self.owner} has; it can only grow")
        if 0 < new["search_trials"] < old["search_trials"]:
            counts = f"{new['search_trials']}, but {self.owner} has {old['search_trials']}"
            raise InputError(f"search.trials is {counts}; it can only grow")
        for key in old["fixed"] | new["fixed"]:
            if (before := old["fixed"].get(key)) != (now := new["fixed"].get(key)):
                raise InputError(
                    f"{key} is {now!r:.200}, but {self.owner} has {before!r:.200}; restore it, or choose another --out"
                )


def as_first_resolved(cell: Cell, today: Planned, settled: Planned) -> Cell:
    """A search's later settings get the defaults that its first ones had, though a release has changed them since."""
    before, now = flattened(settled.job), flattened(_plain(today.job))
    changed = [key for key in before if re.search(DEFAULTED_KEYS, key) and before[key] != now.get(key)]
    return replace(cell, job=layered(cell.job, *(nested(key, before[key]) for key in changed)))


def _asked(grid: Grid) -> dict[str, Any]:
    """What a later command must repeat, or may only raise. Each cell's own job is checked by `settle`."""
    keys = dict.fromkeys(key for cell in grid.cells for key in cell.setting)
    fixed: dict[str, Any] = {f"grid.{key}": _distinct([cell.setting.get(key) for cell in grid.cells]) for key in keys}
    fixed["grid"] = sorted(cell.folder for cell in grid.cells)
    if grid.search:
        fixed |= flattened({"search": grid.search.model_dump(exclude={"trials", "space"})})
        for cell in grid.cells:
            where = f" of {cell.label}" if cell.setting else ""
            fixed |= {f"search.space.{key}{where}": asdict(part) for key, part in cell.space.items()}
    return {"seeds": grid.seeds, "search_trials": grid.search.trials if grid.search else 0, "fixed": fixed}


def _distinct(values: Sequence[Any]) -> list[Any]:
    return [value for _, value in sorted({repr(value): value for value in values}.items())]


def _plain(data: Any) -> Any:
    """As it will be when it is read back."""
    return json.loads(json.dumps(data, default=str))
