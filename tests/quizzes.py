"""Quizzes in awkward units. Two agents each answer ten questions, which they can simply read off."""

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv


class Quiz(ParallelEnv):
    """The answer, 0, 1 or 2, shows as a one-hot or on a barometer, perhaps beside a mileage that means nothing.

    A right answer pays `offset + scale`. With `dial`, it is set on a dial of thousands, and pays less the further off.
    """

    possible_agents = ("left", "right")

    def __init__(self, barometer=False, mileage=False, dial=False, scale=1.0, offset=0.0):
        self.barometer, self.mileage, self.dial, self.scale, self.offset = barometer, mileage, dial, scale, offset

    def observation_space(self, agent):
        return spaces.Box(0, 5000, ((1 if self.barometer else 3) + self.mileage,))

    def action_space(self, agent):
        return spaces.Box(0, 7000, (1,)) if self.dial else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.asked = np.random.default_rng(seed), list(self.possible_agents), 0
        self.marks = dict.fromkeys(self.agents, 0.0)
        return self.ask(), {}

    def ask(self):
        self.answers = {agent: int(self.rng.integers(3)) for agent in self.possible_agents}
        return {
            agent: np.float32(
                ([960 + 40 * answer] if self.barometer else [answer == index for index in range(3)])
                + [self.rng.uniform(0, 5000)] * self.mileage
            )
            for agent, answer in self.answers.items()
        }

    def step(self, actions):
        rewards = {}
        for agent, action in actions.items():
            answer = self.answers[agent]
            mark = 1 - abs(float(action[0]) - 1000 - 2500 * answer) / 7000 if self.dial else float(action == answer)
            self.marks[agent] += mark
            rewards[agent] = self.offset + self.scale * mark
        self.asked += 1
        over = self.asked == 10
        self.agents = [] if over else self.agents
        infos = {agent: {"asked": self.asked, "note": "text"} for agent in actions}
        if over:
            infos = {agent: infos[agent] | {"won": own >= 8, "marks": own} for agent, own in self.marks.items()}
        return self.ask(), rewards, dict.fromkeys(actions, over), dict.fromkeys(actions, False), infos


class Leaving(ParallelEnv):
    """Each of three agents is paid 1 as it leaves, and −0.1 for each step that it stays. All go by the tenth step."""

    possible_agents = ("a", "b", "c")

    def __init__(self, dial=False):
        self.dial = dial

    def observation_space(self, agent):
        return spaces.Box(0, 10, (1,))

    def action_space(self, agent):
        return spaces.Box(0, 1, (1,)) if self.dial else spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents, self.t = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, np.float32([0])), {}

    def step(self, actions):
        self.t += 1
        left = {agent: bool(action > 0.5) for agent, action in actions.items()}
        cut = {agent: self.t == 10 and not gone for agent, gone in left.items()}
        self.agents = [agent for agent in actions if not (left[agent] or cut[agent])]
        rewards = {agent: 1.0 if gone else -0.1 for agent, gone in left.items()}
        return dict.fromkeys(actions, np.float32([self.t])), rewards, left, cut, {}
