"""Runs a trial. It is the same `Run` that `rl-service train` drives, in a directory of its own."""

import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_service.helpers.errors import InputError, Interrupted, TrainingError
from rl_service.helpers.files import METRICS, SWEEP, write_text
from rl_service.helpers.uris import without_secrets
from rl_service.jobs.resolve import make_plan
from rl_service.runs.directory import RunDirectory
from rl_service.runs.metrics import Row, evaluation_in, read_rows
from rl_service.runs.train import Run
from rl_service.storage.locations import inside, is_uri
from rl_service.storage.workspace import Workspace, claimed
from rl_service.sweeps.tracking import Family
from rl_service.sweeps.trial import Outcome, Trial

ERROR = "error.txt"


@dataclass(frozen=True)
class Worker:
    location: str  # the sweep's: an absolute path, or a URI
    family: Family
    allow_changed_code: bool = False

    def run(self, trial: Trial, stop: threading.Event, on_report: Callable[[Row], None]) -> Outcome:
        """Whatever goes wrong is this trial's outcome, and no other's."""
        if not is_uri(self.location) and not Path(self.location, SWEEP).exists():
            return Outcome("failed", error=f"its node cannot see {self.location}; give --out a shared mount or a URI")
        try:
            with claimed(inside(self.location, trial.path)) as workspace:
                (workspace.path / ERROR).unlink(missing_ok=True)
                try:
                    return self._train(trial, workspace, stop, on_report)
                except Exception, SystemExit:
                    write_text(workspace.path / ERROR, without_secrets(traceback.format_exc(), self.location))
                    raise
        except (InputError, TrainingError) as error:
            return Outcome("failed", error=str(error))
        except (Exception, SystemExit) as error:
            return Outcome("failed", error=without_secrets(f"{type(error).__name__}: {error}", self.location))

    def _train(
        self, trial: Trial, workspace: Workspace, stop: threading.Event, on_report: Callable[[Row], None]
    ) -> Outcome:
        def is_due(row: Row) -> bool:
            return bool(trial.pause_at and trial.pause_at <= row["env_steps"] < trial.steps and evaluation_in(row))

        def row_at_pause() -> Row | None:
            return next(filter(is_due, read_rows(workspace.path / METRICS)), None)

        if not row_at_pause():
            job, child = trial.planned.job | {"seed": trial.seed}, self.family.child(trial.entry)
            child["allow_changed_code"] = self.allow_changed_code
            plan = RunDirectory(workspace.path, workspace.name).plan_to_continue(job, make_plan(job))
            run = Run(job, plan, workspace, stop=stop, on_report=on_report, pauses_at=is_due, **child)
            with suppress(Interrupted):
                return Outcome.finished(run.complete())
        return Outcome("paused", evaluation_in(row)) if (row := row_at_pause()) else Outcome("interrupted")

    def sync(self, entry: Mapping[str, Any], status: str) -> None:
        """Send MLflow what a trial's directory holds. `status` is for one that has no result."""
        with claimed(inside(self.location, entry["path"]), lambda name: not name.endswith(".npz")) as workspace:
            if job := RunDirectory(workspace.path, workspace.name).stored_job():
                Run(job, make_plan(job), workspace, **self.family.child(entry)).sync(status)
