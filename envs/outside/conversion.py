"""Other kinds of environment, given PettingZoo's parallel API."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.contract.actions import ActionCodec
from rl_service.helpers.errors import InputError

SCALARS = (int, float, np.generic)


def has_base(kind: Any, name: str) -> bool:
    """By name, so that the base's library need not be imported."""
    return any(base.__name__ == name for base in getattr(kind, "__mro__", ()))


def as_parallel(env: Any) -> Any:
    if hasattr(env, "agent_iter"):
        if not getattr(env, "metadata", {}).get("is_parallelizable"):
            return TurnByTurn(env)
        from pettingzoo.utils.conversions import aec_to_parallel  # slow to import

        env = aec_to_parallel(env)
    if has_base(type(env), "MultiAgentEnv") and hasattr(env, "get_action_space"):
        return FromRLlib(env)
    if type(env).__module__.startswith("vmas."):
        raise InputError("env: VMAS steps all its copies at once; name its scenario: vmas/NAME, or module:Scenario")
    if callable(getattr(env, "action_space", None)):
        if not getattr(env, "possible_agents", None):
            raise InputError("env: list every agent that can appear in `possible_agents`")
        return env
    if not hasattr(env, "action_space"):
        raise InputError(f"env: the factory returned {type(env).__name__}, not a PettingZoo or Gymnasium environment")
    return FromGymnasium(env)


class Converted:
    """Its `agents` are those that act next."""

    def __init__(self, env: Any) -> None:
        self.env, self.render, self.close = env, env.render, env.close
        self.metadata, self.unwrapped = getattr(env, "metadata", {}), getattr(env, "unwrapped", env)
        self.state_space = getattr(env, "state_space", None)

    def state(self) -> Any:
        return self.unwrapped.state()


class TurnByTurn(Converted):
    """PettingZoo's AEC API. A step is one turn, on which every agent can be paid."""

    takes_turns = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents, self.state = env.possible_agents, env.state  # type: ignore[method-assign]
        self.observation_space, self.action_space = env.observation_space, env.action_space

    def reset(self, seed: int) -> tuple[dict, dict]:
        self.env.reset(seed=seed)
        self.agents = [self.env.agent_selection]
        return {agent: self.env.observe(agent) for agent in self.agents}, dict(self.env.infos)

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        env, (action,) = self.env, actions.values()
        env.step(action)
        rewards, terminated, truncated, infos = map(dict, (env.rewards, env.terminations, env.truncations, env.infos))
        observations = {agent: env.observe(agent) for agent in env.agents if truncated[agent]}
        while env.agents and (env.terminations[env.agent_selection] or env.truncations[env.agent_selection]):
            env.step(None)
        self.agents = [env.agent_selection] if env.agents else []
        return observations | {a: env.observe(a) for a in self.agents}, rewards, terminated, truncated, infos


class FromRLlib(Converted):
    """RLlib's `MultiAgentEnv`, in which the agents that were last given an observation act."""

    takes_turns = False

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.possible_agents = list(env.possible_agents or env.agents or env.action_spaces or env.action_space)
        self.observation_space, self.action_space = env.get_observation_space, env.get_action_space

    def reset(self, seed: int) -> tuple[dict, dict]:
        observations, infos = self.env.reset(seed=seed)
        self.agents = list(observations)
        self.takes_turns = len(self.agents) < len(self.env.agents or self.possible_agents)
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        rewards: dict[Any, Any] = {}
        while True:
            observations, paid, *endings, infos = self.env.step(actions)
            rewards |= {agent: rewards.get(agent, 0) + reward for agent, reward in paid.items()}
            terminated, truncated = ({a: e.get("__all__") or e.get(a) for a in self.possible_agents} for e in endings)
            self.agents, actions = [a for a in observations if not (terminated.get(a) or truncated.get(a))], {}
            if self.agents or any(ending.get("__all__") for ending in endings):
                return observations, rewards, terminated, truncated, infos


class FromGymnasium(Converted):
    """A Gymnasium environment whose spaces, observations and actions are tuples or dictionaries, by agent."""

    def __init__(self, env: Any) -> None:
        seen, does = both = env.observation_space, env.action_space
        self.keyed = all(isinstance(space, Mapping) for space in both) and set(seen) == set(does)
        in_order = all(isinstance(space, spaces.Tuple | list | tuple) for space in both) and len(seen) == len(does)
        if not (self.keyed or in_order):
            raise InputError(
                "env: a Gymnasium environment needs Tuple or Dict spaces with one entry per agent, but this one has "
                f"{type(seen).__name__} observations and {type(does).__name__} actions"
            )
        super().__init__(env)
        self.state_space = None
        self.pays_as_one = False  # its last reward was one number, the whole team's
        self.possible_agents = list(does) if self.keyed else [f"agent_{index}" for index in range(len(does))]
        self.observation_space = self._by_agent(seen, "spaces").__getitem__
        self.action_space = self._by_agent(does, "spaces").__getitem__
        # A tuple needs an entry for agents that have finished, too.
        codecs = {agent: ActionCodec(agent, self.action_space(agent)) for agent in self.possible_agents if in_order}
        self._idle = {agent: codec.idle_action() for agent, codec in codecs.items()}

    def reset(self, seed: int) -> tuple[dict, dict]:
        observations, info = self.env.reset(seed=seed)
        self.agents = list(observations := self._by_agent(observations, "observations"))
        return observations, self._infos(info)

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        sent = actions if self.keyed else tuple((self._idle | actions).values())
        observations, rewards, terminated, truncated, info = self.env.step(sent)
        self.agents, self.pays_as_one = list(observations if self.keyed else actions), isinstance(rewards, SCALARS)
        return (
            self._by_agent(observations, "observations"),
            self._by_agent(rewards, "rewards"),
            self._by_agent(terminated, "terminations"),
            self._by_agent(truncated, "truncations"),
            self._infos(info),
        )

    def _by_agent(self, values: Any, what: str) -> dict[Any, Any]:
        """One value stands for all agents."""
        if isinstance(values, SCALARS):
            return dict.fromkeys(self.possible_agents, values)
        if self.keyed:
            everyone = what in ("terminations", "truncations") and values.get("__all__")
            return dict.fromkeys(self.possible_agents, True) if everyone else dict(values.items())
        if len(values) != len(self.possible_agents):
            raise InputError(f"it gave {len(values)} {what} for {len(self.possible_agents)} agents")
        return dict(zip(self.possible_agents, values))  # noqa: B905  (a keyword doubles its cost)

    def _infos(self, info: Mapping[Any, Any] | Sequence[Any]) -> dict[Any, Any]:
        if not isinstance(info, dict) or (self.keyed and not info.keys().isdisjoint(self.possible_agents)):
            return self._by_agent(info, "infos")
        if "action_mask" not in info:
            return dict.fromkeys(self.possible_agents, info)
        return {
            agent: info | {"action_mask": mask} for agent, mask in self._by_agent(info["action_mask"], "masks").items()
        }
