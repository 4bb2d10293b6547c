"""Breaches of PettingZoo's API that training survives, but that an author should know of."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.envs.outside.conversion import Converted


class Witness:
    """Stands between a host and a copy, and notes what the copy gets wrong."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.breaches: dict[str, str] = {}  # what is wrong, and the first agent that it was seen for

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def step(self, actions: dict[Any, Any]) -> Any:
        result = self.env.step(actions)
        if len(result) == 5 and not getattr(self.env, "takes_turns", False):
            for agent in actions:
                for breach in self._breaches(agent, *result[:4]):
                    self.breaches.setdefault(breach, agent)
        return result

    def _breaches(self, agent: Any, observations: Any, rewards: Any, terminated: Any, truncated: Any) -> Iterator[str]:
        ended, listed = terminated.get(agent) or truncated.get(agent), agent in self.env.agents
        if agent not in rewards:
            yield "acted but got no reward; it counts as 0"
        if ended and listed and not isinstance(self.env, Converted):
            yield "ended but stayed in `agents`; it is sent no more actions"
        if not ended and not listed:
            yield "left `agents` neither terminated nor truncated; that counts as terminated"
        if truncated.get(agent) and agent not in observations:
            yield "was truncated with no final observation; values bootstrap from the one before"
        space, seen = self.env.observation_space(agent), observations.get(agent)
        comparable = isinstance(space, spaces.Box) and seen is not None and np.shape(seen) == space.shape
        if comparable and np.any((seen < space.low) | (seen > space.high)):
            yield "observed values outside the bounds of its space; they are not clipped"
