"""One cell's Optuna study. Optuna sees a setting once, with one score for all its seeds.

The study is the search's only state. It hands out trials, and does not care who runs them.
"""

import logging
import math
import operator
import sqlite3
import statistics
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import optuna
from optuna.trial import FrozenTrial, TrialState

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import reading, write_text
from rl_service.jobs.files import flattened, to_yaml
from rl_service.sweeps.directory import STUDIES, SweepDirectory
from rl_service.sweeps.grid import Cell, Grid, search_seeds
from rl_service.sweeps.space import default_space
from rl_service.sweeps.trial import Outcome, Planned, Trial, trials_of

RANDOM_SETTINGS = 5  # before the sampler starts to use what it has seen
STANDARD_ERRORS = 2  # by which a setting must lead the default to replace it
RUNGS = {1: 1 / 4, 2: 1 / 2}  # Optuna's step, and the share of `steps` at which early stopping judges a setting

log = logging.getLogger("rl_service")


def open_storage(directory: SweepDirectory) -> optuna.storages.BaseStorage:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.ERROR)
    connect = partial(sqlite3.connect, (directory.workspace.path / STUDIES).resolve())  # a URL cannot hold every path
    with reading(directory.workspace.path / STUDIES, Exception):
        return optuna.storages.RDBStorage(f"sqlite:///{STUDIES}", {"creator": connect})


@dataclass(eq=False)
class Candidate:
    """A setting that is being scored."""

    record: optuna.Trial
    label: str
    trials: list[Trial]  # every seed on the first task, then on the next
    rungs: list[int]  # still to pass
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # on the way to the next rung, by path

    def next_leg(self) -> list[Trial]:
        self.outcomes = {}
        return [replace(t, pause_at=RUNGS[self.rungs[0]] * t.steps) for t in self.trials] if self.rungs else self.trials


class Study:
    def __init__(
        self,
        grid: Grid,
        cell: Cell,
        settled: Planned,
        directory: SweepDirectory,
        storage: optuna.storages.BaseStorage,
        plan: Callable[[Cell], Planned],
    ) -> None:
        assert grid.search
        self.grid, self.search, self.cell, self.directory = grid, grid.search, cell, directory
        self.storage, self.plan = storage, plan
        self.space = cell.space or default_space(directory.jobs[cell.folder]["named_keys"], settled.job)
        self.default = {} if cell.space else {key: flattened(settled.job)[key] for key in self.space}
        self.confirmed = 1 + bool(self.default)  # settings
        self.study = optuna.create_study(
            storage=storage,
            study_name=cell.folder,
            direction="maximize" if self.search.maximise else "minimize",
            pruner=optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=2),
            load_if_exists=True,
        )
        if "budget" not in self.study.user_attrs:  # more `steps` or `seeds` later are for the winner alone
            budget = {"steps": cell.job.get("steps"), "seeds": grid.seeds_per_try}
            self.study.set_user_attr("budget", budget)
        self.budget = self.study.user_attrs["budget"]
        self.seeds = search_seeds(self.budget["seeds"])
        self.tasks = len(cell.on_tasks())
        self.candidates: list[Candidate] = []
        self.refused: dict[str, str] = {}  # settings that could not even be planned, and why
        self.winner_file: str | None = None
        self._concluded = False

        begun = (record for record in self.study.get_trials(deepcopy=False) if record.state != TrialState.WAITING)
        latest = {self._number(record): record for record in begun}
        self._unfinished = [r for r in latest.values() if r.state in (TrialState.RUNNING, TrialState.FAIL)]
        self.asked = len(latest)
        self.trials_done_before = (len(latest) - len(self._unfinished)) * len(self.seeds) * self.tasks

    @property
    def trial_count(self) -> int:
        return (self.search.trials * len(self.seeds) + self.confirmed * len(self.grid.seeds)) * self.tasks

    def ask(self) -> list[Trial]:
        """The seeds of one more setting; when all are scored, the winner's; else nothing for now."""
        while self._unfinished or self.asked < self.search.trials:
            if trials := self._begin(self._reopen(self._unfinished.pop(0)) if self._unfinished else self._open()):
                return trials
        if self.candidates or self._concluded:
            return []
        self._concluded = True
        return self._confirm()

    def tell(self, trial: Trial, outcome: Outcome) -> list[Trial]:
        """Returns the trials that go on past a rung."""
        candidate = next((each for each in self.candidates if trial.path in (t.path for t in each.trials)), None)
        if candidate is None:
            return []
        candidate.outcomes[trial.path] = outcome
        if len(candidate.outcomes) < len(candidate.trials):
            return []
        record, outcomes = candidate.record, [candidate.outcomes[each.path] for each in candidate.trials]
        figures = [self._figure(each.evaluation, index // len(self.seeds)) for index, each in enumerate(outcomes)]
        score = getattr(statistics, self.search.aggregate)(figures)
        name, on = ("score", f" on {self.tasks} tasks") if self.search.tasks else (self.search.metric, "")
        verdict = f"{name} {score:.4g}, the {self.search.aggregate} of {len(self.seeds)} seeds{on}"
        if any(each.status == "failed" for each in outcomes):
            self.study.tell(record, state=TrialState.FAIL)
            verdict = "no score, because a seed failed"
        elif all(each.status == "finished" for each in outcomes):
            record.set_user_attr("seeds", figures)
            self.study.tell(record, score)
        else:
            record.report(score, candidate.rungs.pop(0))
            if not record.should_prune():
                return candidate.next_leg()
            self.study.tell(record, state=TrialState.PRUNED)
            verdict += "; stopped early"
        self.candidates.remove(candidate)
        log.info("Setting %d, %s: %s", self._number(record), candidate.label, verdict)
        return []

    def _figure(self, evaluation: Mapping[str, float | None], task: int) -> float:
        """A seed with no figure, such as the time to a target that it never reached, counts as the worst possible."""
        figure = evaluation.get(self.search.metric)
        if figure is None or not math.isfinite(figure):
            return -math.inf if self.search.maximise else math.inf
        return self.search.scored(figure, task)

    def _number(self, record: optuna.Trial | FrozenTrial) -> int:
        """Of the setting. Optuna cannot reopen a failed trial, so one that is tried again has several records."""
        if "setting" in record.user_attrs:
            return record.user_attrs["setting"]
        earlier = self.study.get_trials(deepcopy=False)[: record.number]
        return 1 + max((each.user_attrs.get("setting", -1) for each in earlier), default=-1)

    def _open(self) -> optuna.Trial:
        # A seed for each setting: a sampler that began again after a restart would repeat its first draws.
        seed = zlib.crc32(f"{self.grid.seeds[0]} {self.asked}".encode())
        self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_SETTINGS)
        if self.default and not self.asked:
            self.study.enqueue_trial(self.default, skip_if_exists=True)
        self.asked += 1
        return self.study.ask()

    def _reopen(self, record: FrozenTrial) -> optuna.Trial:
        if record.state == TrialState.FAIL:
            same: dict[str, Any] = {
                "params": record.params,
                "distributions": record.distributions,
                "user_attrs": record.user_attrs,
            }
            self.study.add_trial(optuna.trial.create_trial(state=TrialState.RUNNING, **same))
            record = self.study.get_trials(deepcopy=False)[-1]
        study_id = self.storage.get_study_id_from_name(self.study.study_name)
        return optuna.Trial(self.study, self.storage.get_trial_id_from_study_id_trial_number(study_id, record.number))

    def _begin(self, record: optuna.Trial) -> list[Trial]:
        record.set_user_attr("setting", number := self._number(record))
        cell = self._cell_of(record, {key: part.suggest(record, key) for key, part in self.space.items()})
        budgeted = replace(cell, job=cell.job | {"steps": self.budget["steps"]})
        try:
            trials = [
                trial
                for folder, on_task in _folders(budgeted, f"search/{self.cell.folder}/{number}")
                for trial in trials_of(on_task, self.plan(on_task), folder, self.seeds, "search")
            ]
        except InputError as error:
            self.study.tell(record, state=TrialState.FAIL)
            self.refused[cell.label] = str(error)
            return []
        passed = self.study.get_trials(deepcopy=False)[record.number].intermediate_values
        rungs = [rung for rung in RUNGS if self.search.early_stopping and rung not in passed]
        self.candidates.append(Candidate(record, cell.label, trials, rungs))
        return self.candidates[-1].next_leg()

    def _confirm(self) -> list[Trial]:
        """The best score is the luckiest too. So the figure that is reported comes from seeds that played no part."""
        scored = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
        if not scored:
            return []
        for record in scored:
            self.directory.withdraw(self._confirmation_folder(record))
        default = next((record for record in scored if self.default and not self._number(record)), None)
        sign = 1 if self.search.maximise else -1
        eligible = [record for record in scored if not default or record is default or _leads(record, default, sign)]
        best = max(eligible, key=lambda record: sign * record.values[0])
        cell, trials = self._on_fresh_seeds(best)
        self.confirmed = 1
        if default and default is not best:
            self.confirmed = 2
            trials += [replace(trial, baseline=True) for trial in self._on_fresh_seeds(default)[1]]
        self.winner_file = f"winner-{self.cell.folder}.yaml" if self.cell.setting else "winner.yaml"
        write_text(
            self.directory.workspace.path / self.winner_file,
            f"# The best of {self.search.trials} settings in a search\n{to_yaml(cell.job)}",
        )
        log.info("The winner is setting %d, %s; it runs again on fresh seeds.", self._number(best), cell.label)
        return trials

    def _on_fresh_seeds(self, record: FrozenTrial) -> tuple[Cell, list[Trial]]:
        cell = self._cell_of(record, {key: part.value(record.params[key]) for key, part in self.space.items()})
        trials = []
        for folder, on_task in _folders(cell, self._confirmation_folder(record)):
            planned = self.directory.settle(folder, on_task, self.plan(on_task))
            trials += trials_of(on_task, planned, folder, self.grid.seeds, "confirmation")
        return cell, trials

    def _cell_of(self, record: optuna.Trial | FrozenTrial, point: Mapping[str, Any]) -> Cell:
        cell = self.cell.at(point)
        return replace(cell, label=f"{self.cell.label} default") if self.default and not self._number(record) else cell

    def _confirmation_folder(self, record: Any) -> str:
        return f"confirmation/{self.cell.folder}/{self._number(record)}"


def _leads(record: FrozenTrial, default: FrozenTrial, sign: int) -> bool:
    """By more than the seeds' noise, or a search that finds nothing would swap the default for a lucky draw."""
    gains = sign * np.array([*map(operator.sub, record.user_attrs["seeds"], default.user_attrs["seeds"], strict=True)])
    if len(gains) == 1 or not np.isfinite(gains).all():
        return True  # the noise is unknown, so the scores decide
    return gains.mean() > STANDARD_ERRORS * gains.std(ddof=1) / math.sqrt(len(gains))


def _folders(cell: Cell, parent: str) -> list[tuple[str, Cell]]:
    """The cell on each of its tasks, and where that one's seeds go."""
    return [
        (f"{parent}/task-{index}" if cell.tasks else parent, on_task) for index, on_task in enumerate(cell.on_tasks())
    ]
