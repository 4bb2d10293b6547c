"""Teams in a batched environment: which of its agents, and which of its rewards, each one has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rl_service.contract.specs import EnvSpec, TeamSpec, match_agents
from rl_service.helpers.errors import InputError


@dataclass(frozen=True)
class Team:
    name: str
    spec: TeamSpec
    slots: list[int]  # on the environment's agent axis
    reward_column: int  # of `Step.team_reward`

    def is_like(self, other: Team) -> bool:
        """Whether one policy could play either."""
        ours, theirs = (
            [(codec.observation_space, codec.action_space) for codec in team.spec.codecs.values()]
            for team in (self, other)
        )
        return ours == theirs


def arrange_teams(env: EnvSpec, wanted: Mapping[str, Sequence[str]]) -> list[Team]:
    """The job's teams, by name and agents. Agents that it leaves out stay in the environment's own teams."""
    agents = env.everyone.agents
    team_of: dict[str, str] = {}
    for name, patterns in wanted.items():
        if not patterns and name not in env.teams:
            raise InputError(f"teams.{name}: list its agents, or name one of the environment's: {', '.join(env.teams)}")
        for agent in match_agents(name, patterns or env.teams[name], agents):
            if team_of.setdefault(agent, name) != name:
                raise InputError(f"teams: agent '{agent}' is in both {team_of[agent]} and {name}")
    column = {agent: index for index, members in enumerate(env.teams.values()) for agent in members}
    slots: dict[str, list[int]] = {}
    for slot, agent in enumerate(agents):
        name = team_of.get(agent, list(env.teams)[column[agent]])
        if agent not in team_of and name in wanted:
            raise InputError(f"teams: agent '{agent}' is in no team")
        slots.setdefault(name, []).append(slot)
        if column[agent] != column[agents[slots[name][0]]]:
            raise InputError(f"teams.{name}: '{agent}' and '{agents[slots[name][0]]}' are paid different team rewards")
    return [Team(name, env.team([agents[s] for s in at]), at, column[agents[at[0]]]) for name, at in slots.items()]
