"""Teams in a batched environment: their place in its arrays, and their memory as they play."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rl_service.envs import Step
from rl_service.errors import InputError
from rl_service.policies.actors import Actor, Mode
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.specs import EnvSpec, TeamSpec, match_agents
from rl_service.training.tape import Tape
from rl_service.training.weights import Arrays, to_arrays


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
    """One team's actor at play in every copy of an environment. Its arrays are [N, copies, ...], and are reused."""

    def __init__(self, team: Team, actor: Actor, copies: int) -> None:
        self.team, self.actor = team, actor
        spec, first, last = team.spec, team.slots[0], team.slots[-1]
        self.slots = slice(first, last + 1) if last - first < spec.size else team.slots  # a slice needs no copy
        self.observation = np.zeros((spec.size, copies, spec.observation_size), np.float32)
        self.mask = np.zeros((spec.size, copies, spec.action_size), bool)
        self.carry = to_arrays(actor.initial_carry(copies))
        self._tapes = {mode: Tape(actor.repeatable) for mode in Mode}
        self._decisions: dict[Mode, tuple[np.ndarray, Arrays, Arrays]] = {}

    def own(self, values: np.ndarray) -> np.ndarray:
        """The team's part of [copies, agents, ...]."""
        return values[:, self.slots].swapaxes(0, 1)

    def see(self, out: Step) -> None:
        """Take in what the environment shows after a reset or a step."""
        self.observation[...] = self.own(out.observation)[..., : self.observation.shape[-1]]
        self.mask[...] = self.own(out.action_mask)[..., : self.mask.shape[-1]]
        if PREVIOUS_REWARD in self.carry:
            self.carry[PREVIOUS_REWARD][...] = out.team_reward[:, self.team.reward_column, None]
        if self.carry and np.count_nonzero(out.elapsed) < len(out.elapsed):
            for values in self.carry.values():
                values[:, out.elapsed == 0] = 0

    def act(self, joint_action: np.ndarray, mode: Mode) -> tuple[np.ndarray, Arrays]:
        """Write the team's actions into the environment's array; returns them unclipped, and the actor's extras."""
        self._tapes[mode](self._decide, mode)
        action, carry, extras = self._decisions[mode]
        for name, values in carry.items():
            self.carry[name][...] = values
        if self.team.spec.discrete:
            joint_action[:, self.slots] = action.T
        else:
            joint_action[:, self.slots, : action.shape[-1]] = np.minimum(np.maximum(action, -1), 1).swapaxes(0, 1)
        return action, extras

    @torch.no_grad()
    def _decide(self, mode: Mode) -> None:
        carry = {name: torch.from_numpy(values) for name, values in self.carry.items()}
        observation, mask = torch.from_numpy(self.observation), torch.from_numpy(self.mask)
        action, carry, extras = self.actor.forward(observation, mask, carry, mode)
        # Copies, because a new entry may be a view of an old one that is overwritten before it.
        carry_arrays = {name: values.clone().numpy() for name, values in carry.items()}
        self._decisions[mode] = action.numpy(), carry_arrays, {name: own.numpy() for name, own in extras.items()}


def empty_actions(spec: TeamSpec, *sequences: int) -> np.ndarray:
    """Zeros of the actions' type, with the given leading axes."""
    return np.zeros(sequences, np.int64) if spec.discrete else np.zeros((*sequences, spec.action_size), np.float32)
