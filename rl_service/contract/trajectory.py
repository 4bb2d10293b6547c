"""The one type that crosses runner, replay and learner."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

TEAM_FIELDS = ("state", "starts", "team_reward", "terminated", "valid")
AGENT_FIELDS = ("observation", "action_mask", "alive", "action", "individual_reward")
GROUPS = ("carry", "extras")


@dataclass
class Trajectory:
    """Consecutive rows of one team's experience: N agents, T rows, B sequences.

    Row t holds what the team saw, what it did, and what that step paid; the outcome is always row t + 1.
    An episode's final observation has a row of its own, whose step is not `valid`. The agent axis comes first,
    so team values broadcast against per-agent ones, and stacked networks run without a transpose.
    """

    observation: Tensor  # [N, T, B, observation size]
    action_mask: Tensor  # [N, T, B, A] bool; an absent agent has one legal action, or no dimension in use
    alive: Tensor  # [N, T, B] bool
    action: Tensor  # [N, T, B] int64, or [N, T, B, components]: see `Layout`
    individual_reward: Tensor  # [N, T, B]
    state: Tensor  # [T, B, state size]; read it through `global_state`
    starts: Tensor  # [T, B] bool: this row opens an episode
    team_reward: Tensor  # [T, B]
    terminated: Tensor  # [T, B] bool: only this stops bootstrapping
    valid: Tensor  # [T, B] bool
    carry: dict[str, Tensor]  # [N, T, B, ...]: the actor's memory on entering the row
    extras: dict[str, Tensor]  # [N, T, B, ...]: what the actor noted while acting on the row

    @cached_property
    def now(self) -> Self:
        """The rows that steps start from: all but the last."""
        return self.map(lambda values, time: values.narrow(time, 0, len(self.valid) - 1))

    @cached_property
    def next(self) -> Self:
        """The rows that those steps lead to."""
        return self.map(lambda values, time: values.narrow(time, 1, len(self.valid) - 1))

    @cached_property
    def global_state(self) -> Tensor:
        """[1, T, B, S]: the task's state, or the joint observation where it has none."""
        return self.state[None] if self.state.shape[-1] else joint(self.observation)

    @cached_property
    def acting(self) -> Tensor:
        """[N, T, B]: the steps that an agent's policy is trained on."""
        return self.alive & self.valid

    def of_agent(self, agent: int) -> Self:
        """With an agent axis of one."""
        return self.map(lambda values, time: values[agent, None] if time and len(values) > 1 else values)

    def in_floats(self) -> Self:
        """Images travel and are stored as bytes."""
        if torch.uint8 not in (self.observation.dtype, self.state.dtype):
            return self
        return replace(self, observation=as_floats(self.observation), state=as_floats(self.state))

    def items(self) -> Iterator[tuple[str, Tensor, int]]:
        """Every tensor, with its name and its time axis."""
        for name in TEAM_FIELDS:
            yield name, getattr(self, name), 0
        for name in AGENT_FIELDS:
            yield name, getattr(self, name), 1
        for group in GROUPS:
            for name, values in getattr(self, group).items():
                yield f"{group}.{name}", values, 1

    @classmethod
    def from_items(cls, items: Mapping[str, Any]) -> Self:
        """From tensors or NumPy arrays under the names that `items` gives them. Read-only arrays, Ray's, are copied."""
        fields: dict[str, Any] = {group: {} for group in GROUPS}
        for name, values in items.items():
            if isinstance(values, np.ndarray) and not values.flags.writeable:
                values = values.copy()
            group, _, key = name.rpartition(".")
            (fields[group] if group else fields)[key] = torch.as_tensor(values)
        return cls(**fields)

    def map(self, change: Callable[[Tensor, int], Tensor]) -> Self:
        """Apply `change(tensor, time axis)` to every tensor."""
        return type(self)(
            **{name: change(getattr(self, name), 0) for name in TEAM_FIELDS},
            **{name: change(getattr(self, name), 1) for name in AGENT_FIELDS},
            carry={name: change(values, 1) for name, values in self.carry.items()},
            extras={name: change(values, 1) for name, values in self.extras.items()},
        )

    def take(self, indices: Tensor) -> Self:
        """New sequences, from `indices` [T, B] that each hold a row × the number of sequences + a sequence."""
        # Selecting along a first axis is several times faster than along a later one.
        by_agent = indices + torch.arange(len(self.alive), device=indices.device)[:, None, None] * self.valid.numel()

        def gather(values: Tensor, time: int) -> Tensor:
            index = by_agent if time and len(values) > 1 else indices
            taken = values.flatten(0, time + 1).index_select(0, index.flatten())
            return taken.view(*values.shape[:time], *indices.shape, *values.shape[time + 2 :])

        return self.map(gather)

    @classmethod
    def side_by_side(cls, parts: Sequence[Self]) -> Self:
        """Join trajectories of equal length along the sequence axis."""
        if len(parts) == 1:
            return parts[0]
        columns = zip(*(part.items() for part in parts), strict=True)
        return cls.from_items({same[0][0]: torch.cat([item[1] for item in same], same[0][2] + 1) for same in columns})

    def arrays(self) -> dict[str, Any]:
        return {name: values.numpy() for name, values, _ in self.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        # Ray moves NumPy arrays without serialising them, unlike tensors.
        return self.from_items, (self.arrays(),)


def as_floats(values: Tensor) -> Tensor:
    return values / 255 if values.dtype == torch.uint8 else values


def joint(values: Tensor) -> Tensor:
    """[N, ..., F] to [1, ..., N × F]: all agents' values, as seen by anyone."""
    return values.movedim(0, -2).flatten(-2)[None]


def own_first(values: Tensor) -> Tensor:
    """[N, ..., F] to [N, ..., N × F]: all agents' values, each agent's own first and the others' in turn after it.

    A network that agents share then learns from all of them at once. The result is a view of 2N values, not N².
    """
    agents, size = values.shape[0], values.shape[-1]
    return joint(torch.cat([values, values[:-1]]))[0].unfold(-1, agents * size, size).movedim(-2, 0)
