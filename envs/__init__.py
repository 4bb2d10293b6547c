"""Environments by name. Each is a `BatchedEnv`; `parallel_env` offers the built-in ones to PettingZoo users."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from rl_service.envs.batched import BatchedEnv, Seed, Step
from rl_service.errors import InputError, suggestion
from rl_service.names import import_object, match_name

__all__ = ["TASKS", "BatchedEnv", "EnvMaker", "Step", "parallel_env", "task_class"]

TASKS = {
    "box_pushing": "BoxPushing",
    "predator_prey": "PredatorPrey",
    "grid_predator_prey": "GridPredatorPrey",
    "spread": "Spread",
    "matrix_game": "MatrixGame",
    "smax": "SMAX",
    "smac": "SMAC",
}


def task_class(name: str) -> Any:
    return resolve_name(f"rl_service.envs.{name}:{TASKS[name]}")


@dataclass(frozen=True)
class EnvMaker:
    """All that a process needs to build a job's environment. Call it with the number of copies and a seed."""

    env: Any  # a built-in name, or `module:factory` for a `BatchedEnv`, or the factory itself
    config: Mapping[str, Any] = field(default_factory=dict)
    teams: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the job's teams: agent names or patterns
    team_reward: str = "mean"  # or "sum": how an outside environment's rewards make the team's

    def resolved(self) -> "EnvMaker":
        """The same environment under its proper name, with a built-in task's settings checked and spelled out."""
        name = match_name(self.env, TASKS) if isinstance(self.env, str) else None
        if name is None:
            return self
        task = task_class(name)
        settings = task.Settings.parse({**task.settings_for_teams(self.teams), **self.config}, "env_config")
        return replace(self, env=name, config=settings.model_dump(mode="json"))

    def __call__(self, copies: int, seed: Seed) -> BatchedEnv:
        maker = self.resolved()
        if isinstance(maker.env, str) and maker.env in TASKS:
            task = task_class(maker.env)
            return task(task.Settings(**maker.config), copies, seed)
        if isinstance(self.env, str) and ":" not in self.env:
            raise InputError(f"env: unknown environment '{self.env}'; {suggestion(self.env, TASKS)}")
        factory = import_object(self.env, "env") if isinstance(self.env, str) else self.env
        return factory(copies=copies, seed=seed, **self.config)


def parallel_env(name: str, render_mode: str | None = None, **config: Any) -> Any:
    """A built-in task as a PettingZoo `ParallelEnv`."""
    from rl_service.envs.parallel import BatchedParallelEnv  # PettingZoo is slow to import

    return BatchedParallelEnv(EnvMaker(name, config)(1, None), name, render_mode)
