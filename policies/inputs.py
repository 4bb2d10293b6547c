"""Everything that a team's networks read in the environment's units, and its normalisation."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import nn

from rl_service.contract.entities import Entities
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.policies.networks.normaliser import EntityNormaliser, Normaliser
from rl_service.policies.networks.recurrent import Carry

IMAGES_APART = 8  # rows
PREVIOUS_REWARD = "previous_reward"  # the one entry of a carry that an actor does not return: its caller fills it in


class InputNormaliser(nn.Module):
    """It is part of the actor, and so is sent to runners, saved and exported with the weights."""

    def __init__(self, spec: TeamSpec, reads_reward: bool, lists: Sequence[Entities], on_board: bool = False) -> None:
        super().__init__()
        shape = spec.grid_shape if on_board else spec.image_shape
        channels = shape[-1] if shape else None
        self.observation = (
            EntityNormaliser(lists, spec.observation_size)
            if lists
            else Normaliser(spec.size, spec.observation_size, channels)
        )
        self.state = Normaliser(1, spec.state_size) if spec.state_size else None
        self.reward = Normaliser(1 if lists else spec.size, 1) if reads_reward else None

    def observe(self, rows: Trajectory) -> None:
        """Only the valid rows of living agents count."""
        if rows.observation.dtype == torch.uint8:  # a channel's statistics need few of its pixels
            rows = rows.map(lambda values, time: values[:, ::IMAGES_APART] if time else values[::IMAGES_APART])
        rows = rows.in_floats()
        self.observation.observe(rows.observation, rows.acting)
        if self.state:
            self.state.observe(rows.state[None], rows.valid[None])
        if self.reward:
            self.reward.observe(rows.carry[PREVIOUS_REWARD], rows.acting & ~rows.starts)

    def forward(self, rows: Trajectory) -> Trajectory:
        state = self.state(rows.state[None])[0] if self.state else rows.state
        return replace(rows, observation=self.observation(rows.observation), state=state, carry=self.carry(rows.carry))

    def carry(self, carry: Carry) -> Carry:
        return carry | {PREVIOUS_REWARD: self.reward(carry[PREVIOUS_REWARD])} if self.reward else carry
