"""One sweep from start to report: which trial comes next, and what became of each."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rl_service.helpers.errors import Interrupted
from rl_service.helpers.files import IDENTITY, RESULT, read_stamped
from rl_service.runs.directory import read_result
from rl_service.runs.metrics import Row
from rl_service.runs.tracking import CLOSING_SECONDS, TrackedRun, Tracker
from rl_service.storage.locations import is_uri
from rl_service.storage.workspace import readable
from rl_service.sweeps.directory import REPORT, SUMMARY, SweepDirectory
from rl_service.sweeps.grid import Grid
from rl_service.sweeps.search import Study, open_storage
from rl_service.sweeps.tracking import Family
from rl_service.sweeps.trial import Outcome, Planned, Trial, plan_cell, trial_name, trials_of
from rl_service.sweeps.worker import Worker

log = logging.getLogger("rl_service")


class Sweep:
    """The directories are the record, so a sweep that is run again simply hands out whatever is unfinished."""

    def __init__(
        self,
        grid: Grid,
        planned: Sequence[Planned],  # of each cell, settled in `directory`
        directory: SweepDirectory,
        location: str,
        tracking_uri: str,
        here: bool,
    ) -> None:
        self.directory, self.path = directory, directory.workspace.path
        self.location = location if is_uri(location) else str(self.path.resolve())
        self.stop = threading.Event()  # set it to save every trial and raise `Interrupted`
        self.queue: deque[Trial] = deque()
        self.active: dict[str, Trial] = {}  # handed out, by path
        self.progress: dict[str, Row] = {}  # of those that are running
        self.outcomes: dict[str, Outcome] = {}
        self.report: Path | None = None

        home = directory.workspace.home
        name = home["directory"].partition("?")[0].rstrip("/").rpartition("/")[2]
        tags = {"role": "sweep", "sweep": name, "seeds": grid.seeds}
        self.family = Family(tracking_uri, TrackedRun(directory.id, name, directory.asked["fixed"], tags, home))
        self.worker = Worker(self.location, self.family, directory.allow_changed_code)

        self._results = self._read(RESULT, read_result)
        self.studies: list[Study] = []
        self._gridded, cells = len(grid.cells) * len(grid.seeds), zip(grid.cells, planned, strict=True)
        if grid.search:
            directory.save()
            storage, plan = open_storage(directory), partial(plan_cell, here=here)
            self.studies = [Study(grid, cell, settled, directory, storage, plan) for cell, settled in cells]
        else:
            by_cell = [trials_of(cell, plan, f"trials/{cell.folder}", grid.seeds, "grid") for cell, plan in cells]
            # Seed by seed, so that a report on an unfinished sweep covers every setting.
            self._submit([trial for same_seed in zip(*by_cell, strict=True) for trial in same_seed])

    @property
    def total(self) -> int:
        return sum(study.trial_count for study in self.studies) or self._gridded

    @property
    def done(self) -> int:
        return len(self.outcomes) + sum(study.trials_done_before for study in self.studies)

    @property
    def failures(self) -> dict[str, str]:
        """The reason, by name."""
        failed = {path: outcome.error for path, outcome in self.outcomes.items() if outcome.status == "failed"}
        named = {f"{trial_name(self.directory.entries[path])} ({path})": error for path, error in failed.items()}
        return named | {label: error for study in self.studies for label, error in study.refused.items()}

    def complete(self, execute: Callable[[Sweep], None]) -> None:
        """`execute` runs each `next_trial` and calls `finish`, until there is none and none is `active`."""
        tracker = self._tracker = Tracker(self.family.uri, self.family.parent)
        try:
            if self._fill_queue():
                execute(self)
            if self.done < self.total and self.stop.is_set():
                raise Interrupted(f"Stopped and saved, with {self.done:,} of {self.total:,} trials done")
            self._catch_up()
            self._write_report()
        except BaseException as error:
            tracker.close("KILLED" if isinstance(error, Interrupted | KeyboardInterrupt) else "FAILED")
            raise
        winners = [study.winner_file for study in self.studies if study.winner_file]
        files = [self.path / name for name in (REPORT, SUMMARY, *winners)]
        tracker.close("FAILED" if self.failures else "FINISHED", artifacts=[path for path in files if path.exists()])

    def next_trial(self) -> Trial | None:
        if self.stop.is_set() or not self._fill_queue():
            return None
        self._await_parent()
        trial = self.queue.popleft()
        self.active[trial.path] = trial
        return trial

    def finish(self, path: str, outcome: Outcome) -> None:
        trial = self.active.pop(path)
        self.progress.pop(path, None)
        if outcome.status == "interrupted":
            return
        if outcome.status == "finished":
            figure = f"return_mean {outcome.evaluation['return_mean']:.4g}"
            log.info("[%d/%d] %s: %s", self.done + 1, self.total, trial_name(trial.entry), figure)
        elif outcome.status == "failed":
            log.info("[%d/%d] %s failed: %s", self.done + 1, self.total, trial_name(trial.entry), outcome.error)
        self._record(trial, outcome)

    def _await_parent(self) -> None:
        """Or a child would race the parent's tracker to open the store, and to create the parent run."""
        self._tracker.tried.wait(CLOSING_SECONDS)

    def _record(self, trial: Trial, outcome: Outcome) -> None:
        self.outcomes[trial.path] = outcome
        for study in self.studies:
            self._submit(study.tell(trial, outcome))

    def _fill_queue(self) -> bool:
        """Studies take turns, and are asked as late as possible, so that they know as much as possible."""
        while not self.queue:
            offers = (study.ask() for study in sorted(self.studies, key=lambda study: study.asked))
            if not (trials := next(filter(None, offers), None)):
                return False
            self._submit(trials)
        return True

    def _submit(self, trials: Sequence[Trial]) -> None:
        if not trials:
            return
        self.directory.add(trials)
        self.directory.save()
        for trial in trials:
            self.outcomes.pop(trial.path, None)
        for trial in trials:
            result = self._results.get(trial.path)
            if result and result["env_steps"] >= trial.steps and not trial.pause_at:
                self._record(trial, Outcome.finished(result))
            else:
                self.queue.append(trial)

    def _read(self, name: str, read: Callable[[Path], Any]) -> Mapping[str, Any]:
        """A JSON file of each trial that has one, by the trial's path."""
        with readable(self.location, lambda path: path.endswith(f"/{name}")) as root:
            files = {path: root / path / name for path in self.directory.entries}
            return {path: read(file) for path, file in files.items() if file.exists()}

    def _catch_up(self) -> None:
        """Trials that ended while MLflow was down, or whose worker died, are brought up to date from their files."""
        begun = {path: self.directory.entries[path] for path in self._read(IDENTITY, read_stamped)}
        final_steps = {path: result["env_steps"] for path, result in self._read(RESULT, read_result).items()}
        self._await_parent()
        try:
            behind = self.family.behind(begun, final_steps)
        except Exception:  # MLflow is down; the parent's tracker says so, and the next command tries again
            return
        for path in sorted(behind):
            failed = path in self.outcomes and self.outcomes[path].status == "failed"
            self.worker.sync(begun[path], "FAILED" if failed else "KILLED")

    def _write_report(self) -> None:
        from rl_service.reports import write_report, write_summary  # slow to import, and workers need none of it
        from rl_service.reports.loading import FILES

        entries = self.directory.entries
        if any(end.status == "finished" and entries[path]["role"] != "search" for path, end in self.outcomes.items()):
            with readable(self.location, lambda path: path.endswith(FILES)) as root:
                write_summary(root, self.path / SUMMARY)
                self.report = write_report([root], self.path / REPORT, publish=self.directory.workspace.publish)
