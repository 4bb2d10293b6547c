"""What an environment and a team look like: the sizes that networks and arrays are built from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Space

from rl_service.contract.spaces import AgentCodec
from rl_service.helpers.errors import InputError, suggestion


@dataclass(frozen=True)
class TeamSpec:
    """Agents in the order of the agent axis. Smaller observations and actions are padded to the largest."""

    codecs: Mapping[str, AgentCodec]
    state_size: int = 0  # 0: the task has no state, and the joint observation stands in

    def __post_init__(self) -> None:
        for agent, codec in self.codecs.items():
            if codec.discrete != self.discrete:
                raise InputError(
                    f"agents '{self.agents[0]}' and '{agent}' mix discrete and continuous actions, which no "
                    "algorithm can do; give all agents one kind"
                )

    @cached_property
    def agents(self) -> tuple[str, ...]:
        return tuple(self.codecs)

    @cached_property
    def size(self) -> int:
        return len(self.codecs)

    @cached_property
    def discrete(self) -> bool:
        return self.codecs[self.agents[0]].discrete

    @property
    def action_kind(self) -> str:
        return "discrete" if self.discrete else "continuous"

    @cached_property
    def observation_size(self) -> int:
        return max(codec.observation_size for codec in self.codecs.values())

    @cached_property
    def action_size(self) -> int:
        """The number of discrete actions, or of continuous dimensions."""
        return max(codec.action_size for codec in self.codecs.values())

    @property
    def global_state_size(self) -> int:
        return self.state_size or self.size * self.observation_size

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """(height, width, channels), if every agent's observation is such an image."""
        shapes = {codec.image_shape for codec in self.codecs.values()}
        return shapes.pop() if len(shapes) == 1 else None

    def encode(self, observations: Mapping[str, Any], infos: Mapping[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """PettingZoo's dictionaries as padded observations [N, size] and action masks [N, A]."""
        observation = np.zeros((self.size, self.observation_size), np.float32)
        mask = np.zeros((self.size, self.action_size), bool)
        for slot, (agent, codec) in enumerate(self.codecs.items()):
            if agent in observations:
                flat, legal = codec.encode(observations[agent], infos.get(agent) or {})
                observation[slot, : codec.observation_size] = flat
                mask[slot, : codec.action_size] = True if legal is None else legal
            elif self.discrete:
                mask[slot, 0] = True  # an absent agent has one legal action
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

    def __post_init__(self) -> None:
        if not self.teams:
            object.__setattr__(self, "teams", {"team": tuple(self.observation_spaces)})

    @cached_property
    def everyone(self) -> TeamSpec:
        """All agents together: the sizes of the environment's own arrays."""
        codecs = {
            agent: AgentCodec(agent, space, self.action_spaces[agent], self.crop)
            for agent, space in self.observation_spaces.items()
        }
        return TeamSpec(codecs, self.state_size)

    def team(self, agents: Sequence[str]) -> TeamSpec:
        return TeamSpec({agent: self.everyone.codecs[agent] for agent in agents}, self.state_size)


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
