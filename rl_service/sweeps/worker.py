"""Runs a trial. It is the same `Run` that `rl-service train` drives, in a directory of its own."""

import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rl_service.errors import InputError, Interrupted, TrainingError
from rl_service.files import METRICS, SWEEP, write_text
from rl_service.jobs.plan import make_plan
from rl_service.runs.directory import RunDirectory
from rl_service.runs.locations import inside, is_uri
from rl_service.runs.metrics import Row, evaluation_in, read_rows
from rl_service.runs.place import Place, claimed
from rl_service.runs.train import Run
from rl_service.sweeps.tracking import Family
from rl_service.sweeps.trial import Outcome, Trial
from rl_service.uris import without_secrets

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
            with claimed(inside(self.location, trial.path)) as place:
                (place.path / ERROR).unlink(missing_ok=True)
                try:
                    return self._train(trial, place, stop, on_report)
                except Exception, SystemExit:
                    write_text(place.path / ERROR, without_secrets(traceback.format_exc(), self.location))
                    raise
        except (InputError, TrainingError) as error:
            return Outcome("failed", error=str(error))
        except (Exception, SystemExit) as error:
            return Outcome("failed", error=without_secrets(f"{type(error).__name__}: {error}", self.location))

    def _train(self, trial: Trial, place: Place, stop: threading.Event, on_report: Callable[[Row], None]) -> Outcome:
        def is_due(row: Row) -> bool:
            return bool(trial.pause_at and trial.pause_at <= row["env_steps"] < trial.steps and evaluation_in(row))

        def row_at_pause() -> Row | None:
            return next(filter(is_due, read_rows(place.path / METRICS)), None)

        if not row_at_pause():
            job, child = trial.planned.job | {"seed": trial.seed}, self.family.child(trial.entry)
            child["allow_changed_code"] = self.allow_changed_code
            run = Run(job, make_plan(job), place, stop=stop, on_report=on_report, pauses_at=is_due, **child)
            with suppress(Interrupted):
                return Outcome.finished(run.complete())
        return Outcome("paused", evaluation_in(row)) if (row := row_at_pause()) else Outcome("interrupted")

    def sync(self, entry: Mapping[str, Any], status: str) -> None:
        """Send MLflow what a trial's directory holds. `status` is for one that has no result."""
        with claimed(inside(self.location, entry["path"]), lambda name: not name.endswith(".npz")) as place:
            if job := RunDirectory(place.path, place.name).stored_job():
                Run(job, make_plan(job), place, **self.family.child(entry)).sync(status)
