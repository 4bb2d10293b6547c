"""A trial: one seed of one setting. Planning it here refuses whatever could not run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, Self

from rl_service.helpers.errors import InputError, suggestion
from rl_service.jobs.files import flattened
from rl_service.jobs.identity import Fingerprint
from rl_service.jobs.resolve import make_plan
from rl_service.jobs.schema import Job
from rl_service.jobs.warm_start import Sources
from rl_service.policies.actors import Mode
from rl_service.storage.locations import absolute
from rl_service.sweeps.grid import Cell, Grid, blamed, search_seeds
from rl_service.sweeps.space import default_space, extremes
from rl_service.training.evaluation import AGAINST, Evaluator
from rl_service.training.plan import Plan
from rl_service.training.randomness import Purpose
from rl_service.training.scripts import RandomActor

Role = Literal["grid", "search", "confirmation"]
SCORED_BY = ("env", "env_config", "teams")  # settings that agree on these keys must score the same team


@dataclass(frozen=True)
class Planned:
    """What a sweep keeps of a setting's plan, which does not depend on the seed."""

    job: dict[str, Any]  # resolved
    replay_bytes: int
    fingerprint: Fingerprint = field(default_factory=dict)

    @property
    def kept_bytes(self) -> int:
        """About the disk that a finished trial's checkpoints take: replay, and what it lost since the one before."""
        size = self.job["training"].get("replay_size", 1)
        steps = min(self.job["steps"], size + min(self.job["evaluation"]["every"], size))
        return 0 if self.job["resources"]["lean_checkpoints"] else int(steps / size * self.replay_bytes)


@dataclass(frozen=True, repr=False)  # Tune would print the whole job into each trial's tag
class Trial:
    path: str  # of its run directory, inside the sweep's
    setting: dict[str, Any]
    label: str
    seed: int
    role: Role
    planned: Planned
    baseline: bool = False  # it shows how the default, which did not win, does on the winner's seeds
    pause_at: float | None = None  # stop at the first evaluation from this step on

    @property
    def steps(self) -> int:
        return self.planned.job["steps"]

    @property
    def entry(self) -> dict[str, Any]:
        """Its line in sweep.json."""
        entry = {"path": self.path, "setting": self.setting, "label": self.label, "seed": self.seed, "role": self.role}
        return entry | ({"baseline": True} if self.baseline else {})


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "paused", "failed", "interrupted"]
    evaluation: Mapping[str, float | None] = field(default_factory=dict)  # the final one, or the one at the pause
    error: str = ""
    updates: int | None = None  # of a finished trial

    @classmethod
    def finished(cls, result: Mapping[str, Any]) -> Self:
        return cls("finished", result["evaluation"], updates=result.get("updates"))


def trial_name(entry: Mapping[str, Any]) -> str:
    return f"{entry['label']} seed {entry['seed']}"


def trials_of(cell: Cell, planned: Planned, folder: str, seeds: Sequence[int], role: Role) -> list[Trial]:
    return [Trial(f"{folder}/seed-{seed}", cell.setting, cell.label, seed, role, planned) for seed in seeds]


def plan_cell(cell: Cell, here: bool, metric: str | None = None) -> Planned:
    """With `here`, trials run on this machine, and must fit it."""
    with blamed(cell):
        plan = make_plan(cell.job)
        plan.check_resources(here)
        if metric and metric not in (known := _metrics(plan, metric.startswith("info/"))):
            raise InputError(f"search.metric: evaluation has no '{metric}'; {suggestion(metric, known)}")
    return Planned(plan.live_record, plan.replay_bytes, plan.fingerprint)


def plan_grid(grid: Grid, here: bool) -> list[list[Planned]]:
    """A plan for each cell; in a search, one for each extreme of the cell's space, on each of its tasks."""
    metric = grid.search.metric if grid.search else None
    plans = [
        [plan_cell(on_task, here, metric) for point in extremes(cell.space) for on_task in cell.at(point).on_tasks()]
        for cell in grid.cells
    ]
    scored: dict[str, str | None] = {}
    for cell, (first, *_) in zip(grid.cells, plans, strict=True):
        if grid.search and not cell.space:
            default_space(flattened(cell.job), first.job)  # which refuses an algorithm that has none
        team = first.fingerprint.get("team")
        if (other := scored.setdefault(repr([cell.job.get(key) for key in SCORED_BY]), team)) != team:
            raise InputError(
                f"teams: the setting '{cell.label}' would score {team}, and another {other}; leave `algorithm` out of "
                "the team to be scored"
            )
    return plans


def check_starts(grid: Grid) -> None:
    """Refuse a new sweep unless `init_from` has a fitting source for every trial."""
    sources_at = cache(Sources)
    for cell in (on_task for each in grid.cells for on_task in each.on_tasks() if on_task.job.get("init_from")):
        with blamed(cell):
            make_plan(cell.job | {"seed": grid.seeds[0]}).start.check()
            sources, job = sources_at(absolute(cell.job["init_from"])), Job.parse(cell.job)
            for seed in [*grid.seeds, *search_seeds(grid.seeds_per_try)]:
                sources.of(job, seed)


def disk_bytes(grid: Grid, plans: Sequence[Sequence[Planned]]) -> int:
    """What the checkpoints of the whole sweep take; in a search, at least."""
    return grid.trials_per_cell * sum(min(planned.kept_bytes for planned in of_cell) for of_cell in plans)


def _metrics(plan: Plan, with_infos: bool) -> list[str]:
    """Only playing shows what an environment puts in `info`."""
    others = plan.stage.teams[1:]
    names = ["return_mean", "episode_length", *plan.stage.spec.metrics, *(f"{t.name}/return_mean" for t in others)]
    names += [f"against/{name}/{figure}" for name in plan.opponents for figure in AGAINST]
    if with_infos:
        actors = {team.name: RandomActor(team.spec, None) for team in plan.stage.teams}
        names = list(Evaluator(plan.stage, 0).play(actors, plan.episodes, Purpose.SELECTION, Mode.GREEDY).means)
    return names + ["sampled_return_mean"] * plan.scored.build(0).actor.stochastic
