"""An environment and the teams in it: all that playing needs, without learning."""

from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from math import inf

from rl_service.contract.specs import EnvSpec
from rl_service.envs import TASKS, EnvMaker
from rl_service.envs.outside.sides import random_play
from rl_service.helpers.errors import TrainingError
from rl_service.training.teams import Team

LONG_EPISODE = 200


@dataclass(frozen=True)
class Stage:
    make_env: EnvMaker
    spec: EnvSpec
    teams: list[Team]  # the first is the one that results speak of
    evaluation_copies: int  # the most to run side by side
    modules: list[str]  # that define an outside environment, and the teams' scripts
    tapes: bool

    @property
    def task(self) -> str:
        """The built-in task's name, or `outside`."""
        return self.make_env.env if isinstance(self.make_env.env, str) and self.make_env.env in TASKS else "outside"

    @cached_property
    def has_long_episodes(self) -> bool:
        """Whether an episode of random play outlasts `LONG_EPISODE` steps."""
        with suppress(TrainingError), closing(self.make_env(1, 0)) as env:  # the run reports a fault when it gets there
            return not any(out.terminated[0] or out.truncated[0] for out in random_play(env, LONG_EPISODE, inf))
        return False
