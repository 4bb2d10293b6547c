"""An actor at play, with its inputs and its memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.contract.actions import Layout
from rl_service.envs import Step
from rl_service.policies.actors import Actor, Decision, Mode
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.training.tape import Tape
from rl_service.training.tape.lanes import in_lanes
from rl_service.training.teams import Team
from rl_service.training.weights import Arrays, to_arrays

LANE_VALUES = 30_000  # observed; fewer are not worth a thread


class Player:
    """One team's actor at play in every copy of an environment. Its arrays are [N, copies, ...], and are reused."""

    def __init__(self, team: Team, actor: Actor, copies: int, whole: Layout, tapes: bool = True) -> None:
        self.team, self.actor, self.whole = team, actor, whole  # the layout of the environment's arrays
        spec, first, last = team.spec, team.slots[0], team.slots[-1]
        self.slots = slice(first, last + 1) if last - first < spec.size else team.slots  # a slice needs no copy
        self.observation = np.zeros((spec.size, copies, spec.observation_size), spec.dtype_of("observation"))
        self.columns = whole.columns([spec.actions.options] * spec.actions.branches, spec.actions.dials)
        self.mask = np.zeros((spec.size, copies, spec.action_size), bool)
        self.carry = to_arrays(actor.initial_carry(copies))
        self._tapes = {mode: Tape(actor, tapes) for mode in Mode}
        self._inputs = torch.from_numpy(self.observation), torch.from_numpy(self.mask)
        self._carry = {name: torch.from_numpy(values) for name, values in self.carry.items()}
        self._decisions: dict[Mode, tuple[np.ndarray, Arrays, Arrays]] = {}
        self._moving: Any = True
        self._fresh: Decision | None = None  # a tape goes on writing to the last one's memory

    def part_of(self, values: np.ndarray) -> np.ndarray:
        """The team's part of [copies, agents, ...]."""
        return values[:, self.slots].swapaxes(0, 1)

    def see(self, out: Step) -> None:
        """Take in what the environment shows after a reset or a step."""
        self.observation[...] = self.part_of(out.observation)[..., : self.observation.shape[-1]]
        self.mask[...] = self.part_of(out.action_mask)[..., self.columns]
        if self.team.spec.turns:  # a team's memory moves only on its own turns
            self._moving = self.part_of(out.alive).any(0)[:, None]
        if PREVIOUS_REWARD in self.carry:
            self.carry[PREVIOUS_REWARD][...] = out.team_reward[:, self.team.reward_column, None]
        if self.carry and np.count_nonzero(out.elapsed) < len(out.elapsed):
            for values in self.carry.values():
                values[:, out.elapsed == 0] = 0

    def act(self, joint_action: np.ndarray, mode: Mode) -> tuple[np.ndarray, Arrays]:
        """Write the team's actions into the environment's array; returns them unclipped, and the actor's extras."""
        self._tapes[mode](self._decide, mode)
        if self._fresh:
            fresh, *rest = self._fresh
            carry, extras = ({name: values.numpy() for name, values in part.items()} for part in rest)
            self._decisions[mode], self._fresh = (fresh.numpy(), carry, extras), None
        action, carry, extras = self._decisions[mode]
        for name, values in carry.items():
            np.copyto(self.carry[name], values, where=self._moving)
        (branches, _, dials), first_dial = self.team.spec.actions, self.whole.branches
        sent, chosen = np.atleast_3d(joint_action), np.atleast_3d(action).swapaxes(0, 1)
        if branches:
            sent[:, self.slots, :branches] = chosen[..., :branches]
        if dials:
            sent[:, self.slots, first_dial : first_dial + dials] = np.minimum(np.maximum(chosen[..., branches:], -1), 1)
        return action, extras

    @torch.no_grad()
    def _decide(self, mode: Mode) -> None:
        lanes = min(self._tapes[mode].lanes, self.observation.size // LANE_VALUES or 1, self.mask.shape[1])

        def decide(lane: int) -> Decision:
            observation, mask, *carry = (
                each.tensor_split(lanes, 1)[lane] for each in (*self._inputs, *self._carry.values())
            )
            return self.actor.forward(observation, mask, dict(zip(self._carry, carry, strict=True)), mode)

        actions, carries, extras = zip(*in_lanes(decide, range(lanes)), strict=True)
        # The carry is copied, because a new entry may be a view of an old one that is overwritten before it.
        self._fresh = torch.cat(actions, 1), _joined(carries), _joined(extras)


def _joined(parts: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.cat([part[name] for part in parts], 1) for name in parts[0]}
