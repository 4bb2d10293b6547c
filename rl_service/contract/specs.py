"""What an environment and a team look like: the sizes that networks and arrays are built from."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space

from rl_service.contract.actions import MAX_JOINT, Layout
from rl_service.contract.entities import Entities, parse_entities
from rl_service.contract.spaces import AgentCodec
from rl_service.helpers.errors import InputError, suggestion


@dataclass(frozen=True)
class TeamSpec:
    """Agents in the order of the agent axis. Smaller observations and actions are padded to the largest."""

    codecs: Mapping[str, AgentCodec]
    state_size: int = 0  # 0: the task has no state, and the joint observation stands in
    turns: bool = False  # an agent that is absent may only be waiting for its turn
    in_bytes: frozenset[str] = frozenset()  # which of `observation` and `state` are images that travel as bytes
    entities: tuple[Entities, ...] = ()  # in every agent's observation

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.codecs)

    @cached_property
    def size(self) -> int:
        return len(self.codecs)

    @cached_property
    def actions(self) -> Layout:
        counts = [codec.actions.counts for codec in self.codecs.values()]
        options = max((count for branches in counts for count in branches), default=0)
        return Layout(max(map(len, counts)), options, max(codec.actions.dials for codec in self.codecs.values()))

    @property
    def discrete(self) -> bool:
        return not self.actions.dials

    @cached_property
    def observation_size(self) -> int:
        return max(codec.observation_size for codec in self.codecs.values())

    @cached_property
    def action_size(self) -> int:
        """The number of discrete options and continuous dimensions."""
        return self.actions.size

    @cached_property
    def mask_columns(self) -> list[slice | np.ndarray]:
        return [self.actions.columns(codec.actions.counts, codec.actions.dials) for codec in self.codecs.values()]

    @cached_property
    def idle_masks(self) -> np.ndarray:
        return np.tile(self.actions.idle_mask(), (self.size, 1))

    @cached_property
    def full_masks(self) -> np.ndarray:
        """[N, A]: every action that each agent has."""
        masks = self.idle_masks.copy()
        for mask, columns in zip(masks, self.mask_columns, strict=True):
            mask[columns] = True
        return masks

    def dtype_of(self, field: str) -> Any:
        return np.uint8 if field in self.in_bytes else np.float32

    @property
    def global_state_size(self) -> int:
        return self.state_size or self.size * self.observation_size

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, channels), if every agent's observation is such an image."""
        shapes = {codec.image_shape for codec in self.codecs.values()}
        return shapes.pop() if len(shapes) == 1 else None

    @property
    def grid_shape(self) -> tuple[int, int, int] | None:
        """(rows, columns, planes), if every agent's observation is such an array, and no image."""
        shapes = {codec.read.grid_shape for codec in self.codecs.values()}
        return shapes.pop() if len(shapes) == 1 else None

    def encode(self, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """PettingZoo's dictionaries as padded observations [N, size] and action masks [N, A]."""
        observation = np.zeros((self.size, self.observation_size), self.dtype_of("observation"))
        mask, as_bytes = self.idle_masks.copy(), "observation" in self.in_bytes
        for slot, (agent, codec) in enumerate(self.codecs.items()):
            if agent in observations:
                flat, legal = codec.encode(observations[agent], infos.get(agent) or {}, as_bytes)
                observation[slot, : codec.observation_size] = flat
                mask[slot, self.mask_columns[slot]] = True if legal is None else legal
        return observation, mask


@dataclass(frozen=True)
class EnvSpec:
    observation_spaces: Mapping[str, Space]  # by agent, in the order of the agent axis
    action_spaces: Mapping[str, Space]
    episode_limit: int | None = None  # episodes are truncated after this many steps
    teams: Mapping[str, Sequence[str]] = field(default_factory=dict)  # who shares a team reward; by default, all
    state_size: int = 0
    metrics: tuple[str, ...] = ()  # names of the columns of `Step.metrics`
    compact: bool = False  # observations and state lie within ±1, so replay may keep them as float16
    reward_note: str = ""  # for users: how an outside environment's rewards were made into the teams'
    crop: bool = False  # see `reader_for`
    joint_up_to: int = MAX_JOINT  # see `ActionCodec`
    turns: bool = False  # as in `TeamSpec`
    in_bytes: frozenset[str] = frozenset()
    entities: tuple[Entities, ...] = ()

    def __post_init__(self) -> None:
        if not self.teams:
            object.__setattr__(self, "teams", {"team": tuple(self.observation_spaces)})

    @cached_property
    def everyone(self) -> TeamSpec:
        """All agents together: the sizes of the environment's own arrays."""
        codecs = {
            agent: AgentCodec(agent, space, self.action_spaces[agent], self.crop, self.joint_up_to)
            for agent, space in self.observation_spaces.items()
        }
        return TeamSpec(codecs, self.state_size, self.turns, self.in_bytes, self.entities)

    def team(self, agents: Sequence[str]) -> TeamSpec:
        return replace(self.everyone, codecs={agent: self.everyone.codecs[agent] for agent in agents})


def declared_entities(metadata: Mapping[str, Any], everyone: TeamSpec) -> tuple[Entities, ...]:
    """Those in an environment's metadata, or else the Sequence spaces that all its agents have."""
    first, *others = (codec.read.entities for codec in everyone.codecs.values())
    listed = parse_entities(metadata.get("entities", []), "env: metadata.entities")
    return listed or (first if all(other == first for other in others) else ())


def role_of(agent: str) -> str:
    """`red` for `red_0`."""
    return re.sub(r"[-_ ]?\d+$", "", agent) or "agent"


class TeamReward(NamedTuple):
    """How the rewards of an outside environment's agents make their team's."""

    kind: str = "mean"  # or "sum"
    mean_over: str = "possible"  # or "present"

    def divisor(self, paid: Any, size: Any) -> Any:
        """For the sum of a step's rewards, when `paid` of the team's `size` agents got one."""
        if self.kind == "sum":
            return 1
        return size if self.mean_over == "possible" else np.maximum(paid, 1)


def match_agents(team: str, patterns: Sequence[str], agents: Sequence[str]) -> list[str]:
    """The agents that names, or patterns such as `predator_*`, stand for."""

    def matches(agent: str, pattern: str) -> bool:
        return agent == pattern or fnmatchcase(agent, pattern)

    for pattern in patterns:
        if not any(matches(agent, pattern) for agent in agents):
            raise InputError(f"teams.{team}.agents: there is no agent '{pattern}'; {suggestion(pattern, agents)}")
    return [agent for agent in agents if any(matches(agent, pattern) for pattern in patterns)]
