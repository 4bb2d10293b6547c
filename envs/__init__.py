"""Environments by name. Each is a `BatchedEnv`; `parallel_env` offers the built-in ones to PettingZoo users."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pkgutil import resolve_name
from typing import Any

from rl_service.contract.actions import MAX_JOINT
from rl_service.contract.specs import TeamReward
from rl_service.envs.batched import BatchedEnv, Seed, Step
from rl_service.envs.outside import build_outside, looked_at
from rl_service.envs.outside.arguments import as_meant, own_copy
from rl_service.envs.outside.description import Description
from rl_service.envs.outside.lookup import find_factory
from rl_service.helpers.errors import InputError
from rl_service.helpers.names import match_name

__all__ = ["TASKS", "BatchedEnv", "EnvMaker", "Step", "parallel_env", "task_class"]

TASKS = {
    "box_pushing": "BoxPushing",
    "predator_prey": "PredatorPrey",
    "grid_predator_prey": "GridPredatorPrey",
    "crosswind": "Crosswind",
    "lure": "Lure",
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

    env: Any  # a built-in name, a PettingZoo or Gymnasium id, `module:factory`, or the factory itself
    config: Mapping[str, Any] = field(default_factory=dict)
    teams: Mapping[str, Sequence[str]] = field(default_factory=dict)  # the job's teams: agent names or patterns
    team_reward: TeamReward = field(default_factory=TeamReward)
    episode_limit: Any = None  # this and the next four are as in a job
    adapter: int = 2
    processes: int | str = "auto"
    timeout: float = 30.0
    joint_actions: int = MAX_JOINT
    may_join: bool = False  # `joint_actions` is to be raised if masks need it
    survey: Description = field(default_factory=Description)  # of an outside environment
    factory: Callable[..., Any] | None = None  # what an outside `env` stands for; it travels to remote runners
    drawn: bool = False  # its frames will be asked for

    def resolved(self) -> EnvMaker:
        """A built-in task under its proper name, with all its settings; an outside one with its factory and teams."""
        if self.factory:
            return self
        name = match_name(self.env, TASKS) if isinstance(self.env, str) else None
        if name is None:
            factory = find_factory(self.env, TASKS)
            return looked_at(replace(self, factory=factory, config=as_meant(factory, self.config)))
        if self.episode_limit not in (None, "auto") or self.team_reward != TeamReward():
            key = "team_reward" if self.team_reward.kind == "sum" else "team_mean_over"
            key = "episode_limit" if isinstance(self.episode_limit, int) else key
            raise InputError(f"{key} is for outside environments; see `rl-service list {name}` for its settings")
        task = task_class(name)
        settings = task.Settings.parse({**task.settings_for_teams(self.teams), **self.config}, "env_config")
        return replace(
            self, env=name, config=settings.model_dump(mode="json"), episode_limit=None, joint_actions=MAX_JOINT
        )

    def make_copy(self) -> Any:
        """One object of an outside environment."""
        assert self.factory
        if self.drawn:
            with suppress(TypeError):  # it takes no render_mode, and may draw all the same
                return self.factory(**own_copy(dict(self.config)) | {"render_mode": "rgb_array"})
        return self.factory(**own_copy(dict(self.config)))

    def __call__(self, copies: int, seed: Seed) -> BatchedEnv:
        maker = self.resolved()
        if maker.factory:
            return build_outside(maker, copies, seed)
        task = task_class(maker.env)
        return task(task.Settings(**maker.config), copies, seed)


def parallel_env(name: str, render_mode: str | None = None, **config: Any) -> Any:
    """A built-in task as a PettingZoo `ParallelEnv`."""
    from rl_service.envs.parallel import BatchedParallelEnv  # PettingZoo is slow to import

    return BatchedParallelEnv(EnvMaker(name, config)(1, None), name, render_mode)
