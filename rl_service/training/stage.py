"""An environment and the teams in it: all that playing needs, without learning."""

from dataclasses import dataclass, replace
from typing import Self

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
    seats: list[Team]  # the first team, and in self-play the others that its policy plays

    @property
    def self_play(self) -> bool:
        return len(self.seats) > 1

    def seen_from(self, seat: Team) -> Self:
        """The stage whose results speak of this team."""
        return replace(self, teams=[seat, *(team for team in self.teams if team is not seat)], seats=[seat])

    @property
    def task(self) -> str:
        """The built-in task's name, or `outside`."""
        return self.make_env.env if isinstance(self.make_env.env, str) and self.make_env.env in TASKS else "outside"
