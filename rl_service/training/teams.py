"""Teams in a batched environment: their place in its arrays, and their memory as they play."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rl_service.envs import Step
from rl_service.errors import InputError
from rl_service.policies.actors import Actor, Mode
from rl_service.specs import EnvSpec, TeamSpec, match_agents


@dataclass(frozen=True)
class Team:
    name: str
    spec: TeamSpec
    slots: list[int]  # on the environment's agent axis
    reward_column: int  # of `Step.team_reward`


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
    return [Team(name, env.team([agents[s] for s in own]), own, column[agents[own[0]]]) for name, own in slots.items()]


class Player:
    """One team's actor at play in every copy of an environment."""

    def __init__(self, team: Team, actor: Actor, copies: int) -> None:
        self.team, self.actor = team, actor
        self.carry = actor.initial_carry(copies)
        self.slots = np.array(team.slots)

    def own(self, values: np.ndarray) -> np.ndarray:
        """A copy of the team's part of [copies, agents, ...], as [N, copies, ...]."""
        return values.swapaxes(0, 1).take(self.slots, 0)

    def see(self, out: Step) -> None:
        """Take in what the environment shows after a reset or a step."""
        self.observation = self.own(out.observation[..., : self.team.spec.observation_size])
        self.mask = self.own(out.action_mask[..., : self.team.spec.action_size])
        self.actor.note_reward(self.carry, out.team_reward[:, self.team.reward_column])
        if not out.elapsed.all():
            keep = torch.from_numpy(out.elapsed > 0)[:, None]
            self.carry = {name: values * keep for name, values in self.carry.items()}

    def act(self, joint_action: np.ndarray, mode: Mode) -> tuple[torch.Tensor, dict[str, torch.Tensor]]:
        """Write the team's actions into the environment's array; returns them unclipped, and the actor's extras."""
        observation, mask = torch.from_numpy(self.observation), torch.from_numpy(self.mask)
        action, carry, extras = self.actor.forward(observation, mask, self.carry, mode)
        # Rounding depends on memory layout, and a carry restored from a checkpoint is contiguous.
        self.carry = {name: values.contiguous() for name, values in carry.items()}
        if self.team.spec.discrete:
            joint_action[:, self.slots] = action.numpy().T
        else:
            joint_action[:, self.slots, : action.shape[-1]] = action.clamp(-1, 1).numpy().swapaxes(0, 1)
        return action, extras


def empty_actions(spec: TeamSpec, *sequences: int) -> np.ndarray:
    """Zeros of the actions' type, with the given leading axes."""
    return np.zeros(sequences, np.int64) if spec.discrete else np.zeros((*sequences, spec.action_size), np.float32)
