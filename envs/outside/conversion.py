"""Other kinds of environment, given PettingZoo's parallel API."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.helpers.errors import InputError

SCALARS = (int, float, np.generic)


def as_parallel(env: Any) -> Any:
    if hasattr(env, "agent_iter"):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            raise InputError(
                "env: its agents take turns, so PettingZoo cannot convert it to simultaneous moves, which every "
                "algorithm needs; if it changes only once all have acted, set metadata['is_parallelizable'] = True"
            )
        from pettingzoo.utils.conversions import aec_to_parallel  # slow to import

        env = aec_to_parallel(env)
    if callable(getattr(env, "action_space", None)):
        if not getattr(env, "possible_agents", None):
            raise InputError("env: list every agent that can appear in `possible_agents`")
        return env
    if not hasattr(env, "action_space"):
        raise InputError(f"env: the factory returned {type(env).__name__}, not a PettingZoo or Gymnasium environment")
    return TupleEnv(env)


class TupleEnv:
    """A Gymnasium environment whose spaces, observations and actions have one entry per agent."""

    def __init__(self, env: Any) -> None:
        both = env.observation_space, env.action_space
        if not all(isinstance(space, spaces.Tuple | list | tuple) for space in both) or len(both[0]) != len(both[1]):
            raise InputError(
                "env: a Gymnasium environment needs Tuple spaces with one entry per agent, but this one has "
                f"{type(both[0]).__name__} observations and {type(both[1]).__name__} actions"
            )
        self.env, self.render, self.close = env, env.render, env.close
        self.metadata, self.unwrapped = getattr(env, "metadata", {}), getattr(env, "unwrapped", env)
        self.pays_as_one = False  # its last reward was one number, the whole team's
        self.possible_agents = self.agents = [f"agent_{index}" for index in range(len(env.action_space))]
        self.observation_space = self._by_agent(env.observation_space, "spaces").__getitem__
        self.action_space = self._by_agent(env.action_space, "spaces").__getitem__
        # The tuple needs an entry for agents that have finished, too.
        self._idle = {agent: _first_action(self.action_space(agent)) for agent in self.possible_agents}

    def reset(self, seed: int) -> tuple[dict, dict]:
        observations, info = self.env.reset(seed=seed)
        self.agents = self.possible_agents
        return self._by_agent(observations, "observations"), self._infos(info)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminated, truncated, info = self.env.step(tuple((self._idle | actions).values()))
        self.agents, self.pays_as_one = list(actions), isinstance(rewards, SCALARS)
        return (
            self._by_agent(observations, "observations"),
            self._by_agent(rewards, "rewards"),
            self._by_agent(terminated, "terminations"),
            self._by_agent(truncated, "truncations"),
            self._infos(info),
        )

    def state(self) -> Any:
        return self.unwrapped.state()

    def _by_agent(self, values: Any, what: str) -> dict[str, Any]:
        """One value stands for all agents."""
        if isinstance(values, SCALARS):
            return dict.fromkeys(self.possible_agents, values)
        if len(values) != len(self.possible_agents):
            raise InputError(f"it gave {len(values)} {what} for {len(self.possible_agents)} agents")
        return dict(zip(self.possible_agents, values))  # noqa: B905  (a keyword doubles its cost)

    def _infos(self, info: Mapping[str, Any] | Sequence[Any]) -> dict[str, Any]:
        if not isinstance(info, dict):
            return self._by_agent(info, "infos")
        if "action_mask" not in info:
            return dict.fromkeys(self.possible_agents, info)
        return {
            agent: info | {"action_mask": mask} for agent, mask in self._by_agent(info["action_mask"], "masks").items()
        }


def _first_action(space: Any) -> Any:
    return np.clip(0, space.low, space.high) if isinstance(space, spaces.Box) else getattr(space, "start", None)
