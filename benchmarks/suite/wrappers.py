"""Thin changes to what a package's environment shows. None touches its dynamics."""

from typing import Any

import numpy as np
from gymnasium import spaces


class Wrapper:
    """Subclasses change what the agents are `shown`."""

    def __init__(self, env: Any) -> None:
        self.env = env

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def shown(self, observations: dict, infos: dict) -> tuple[dict, dict]:
        return observations, infos

    def reset(self, seed: int | None = None) -> tuple[dict, dict]:
        return self.shown(*self.env.reset(seed=seed))

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminated, truncated, infos = self.env.step(actions)
        observations, infos = self.shown(observations, infos)
        return observations, rewards, terminated, truncated, infos


class Stateless(Wrapper):
    def state(self) -> None:
        return None


class SeesState(Stateless):
    """Every agent observes the whole state."""

    def observation_space(self, agent: str) -> spaces.Space:
        return self.env.single_agent_env.observation_space

    def shown(self, observations: dict, infos: dict) -> tuple[dict, dict]:
        return dict.fromkeys(observations, self.env.state()), infos


class ForagingMasks(Wrapper):
    """Level-Based Foraging knows which actions are legal, but does not say."""

    def shown(self, observations: dict, infos: dict) -> tuple[dict, dict]:
        game = self.env.env.unwrapped
        legal = [{action.value for action in game._valid_actions[player]} for player in game.players]
        masks = [{"action_mask": [action in own for action in range(game.action_space[0].n)]} for own in legal]
        return observations, dict(zip(self.possible_agents, masks, strict=True))


class Rescaled(Wrapper):
    """The same task in other units."""

    state_space = None

    def __init__(self, env: Any, observations: float, rewards: float) -> None:
        super().__init__(env)
        self.observations, self.rewards = observations, rewards

    def observation_space(self, agent: str) -> spaces.Space:
        return spaces.Box(-np.inf, np.inf, self.env.observation_space(agent).shape)

    def state(self) -> np.ndarray | None:
        return None if (state := self.env.state()) is None else state * self.observations

    def shown(self, observations: dict, infos: dict) -> tuple[dict, dict]:
        return {agent: seen * self.observations for agent, seen in observations.items()}, infos

    def step(self, actions: dict) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, *rest = super().step(actions)
        return observations, {agent: reward * self.rewards for agent, reward in rewards.items()}, *rest
