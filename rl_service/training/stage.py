"""An environment and the teams in it: all that playing needs, without learning."""

from dataclasses import dataclass

from rl_service.contract.specs import EnvSpec
from rl_service.envs import TASKS, EnvMaker
from rl_service.training.teams import Team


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
