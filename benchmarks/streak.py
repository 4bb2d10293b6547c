"""A task that is easy to be led into and hard to find."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

STEPS, LANES = 10, 3


class Streak(ParallelEnv):
    """Two agents each steer into the lane that is lit, and are paid only after `streak` successes in a row."""

    possible_agents = ("left", "right")

    def __init__(self, streak: int = 1, continuous: bool = False) -> None:
        self.streak, self.continuous = streak, continuous

    def observation_space(self, agent):
        return spaces.MultiBinary(LANES)

    def action_space(self, agent):
        return spaces.Box(0, LANES, (1,)) if self.continuous else spaces.Discrete(LANES)

    def reset(self, seed=None, options=None):
        self.agents, self.step_count, self.successes = list(self.possible_agents), 0, np.zeros(2)
        self.lit = np.random.default_rng(seed).integers(LANES, size=(STEPS + 1, 2))
        return self._lights(), {}

    def _lights(self):
        return dict(zip(self.possible_agents, np.eye(LANES, dtype=np.int8)[self.lit[self.step_count]], strict=True))

    def step(self, actions):
        lanes = np.minimum(np.ravel([actions[agent] for agent in self.agents]).astype(int), LANES - 1)
        self.successes = (self.successes + 1) * (lanes == self.lit[self.step_count])
        rewards = dict(zip(self.agents, (self.successes >= self.streak).astype(float), strict=True))
        self.step_count += 1
        self.agents = self.agents if self.step_count < STEPS else []
        return self._lights(), rewards, dict.fromkeys(rewards, not self.agents), dict.fromkeys(rewards, False), {}
