"""Small environments as users write them, each with a known answer."""

import random
import time
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rl_service.envs import BatchedEnv
from rl_service.envs.task import uniform_spec

VECTOR = spaces.Box(-np.inf, np.inf, (2,), np.float32)


class Toy(ParallelEnv):
    """Pays 1 for each of `length` steps, then empties `agents`. It rejects any action that it did not ask for."""

    metadata: ClassVar = {"name": "toy"}
    render_mode = None
    possible_agents = ("a", "b")
    length, ending = 3, "terminated"

    def __init__(self, continuous=False, **attributes):
        self.continuous = continuous
        vars(self).update(attributes)

    def observation_space(self, agent):
        return VECTOR

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,)) if self.continuous else spaces.Discrete(3)

    def reset(self, seed=None, options=None):
        self.t, self.rng = 0, np.random.default_rng(seed)
        self.agents = self.present()
        return self.each(self.observe, self.agents), self.each(self.info, self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents), f"actions for {list(actions)}"
        for agent, action in actions.items():
            assert self.action_space(agent).contains(action) and self.legal(agent, action), f"{agent} chose {action}"
        self.t += 1
        over, present = self.t == self.length, self.present()
        involved = [agent for agent in self.possible_agents if agent in actions or agent in present]
        self.agents = [] if over else present
        return (
            self.each(self.observe, involved),
            {agent: self.reward(agent, actions) for agent in involved},
            {agent: agent not in present or (over and self.ending == "terminated") for agent in involved},
            {agent: agent in present and over and self.ending == "truncated" for agent in involved},
            self.each(self.info, involved),
        )

    def each(self, value, agents):
        return {agent: value(agent) for agent in agents}

    def present(self):
        return list(self.possible_agents)

    def observe(self, agent):
        return np.array([self.t / 3, 1], np.float32)

    def info(self, agent):
        return {}

    def legal(self, agent, action):
        return True

    def reward(self, agent, actions):
        return 1.0


class LastStep(Toy):
    """Only the last step pays: 1 to an agent that takes action 2, or more the nearer it is to 0.5."""

    length = 2

    def reward(self, agent, actions):
        score = 1 - abs(actions[agent][0] - 0.5) if self.continuous else actions[agent] == 2
        return float(score) * (self.t == self.length)


class Shifts(Toy):
    """`early` terminates at step 2, `late` joins at step 3, and the rest are truncated at step 5."""

    possible_agents = ("early", "steady", "late")
    length, ending = 5, "truncated"
    RETURN = (2 * 1 + 5 * 2 + 3 * 4) / 3

    def present(self):
        return ["early"] * (self.t < 2) + ["steady"] + ["late"] * (self.t >= 3)

    def reward(self, agent, actions):
        return {"early": 1.0, "steady": 2.0, "late": 4.0}[agent]


class Masked(Toy):
    """Every reward is negative, legal actions change each step, and `idle` has none."""

    possible_agents = ("a", "b", "idle")
    where = "info"

    def mask(self, agent):
        return np.roll([1, 0, 0, 1], self.t + len(agent)).astype(np.int8) * (agent != "idle")

    def observation_space(self, agent):
        both = spaces.Dict({"observation": VECTOR, "action_mask": spaces.MultiBinary(4)})
        return both if self.where == "observation" else VECTOR

    def action_space(self, agent):
        return spaces.Discrete(4)

    def observe(self, agent):
        seen = self.rng.normal(size=2).astype(np.float32)
        return seen if self.where == "info" else {"observation": seen, "action_mask": self.mask(agent)}

    def info(self, agent):
        return {"action_mask": self.mask(agent)} if self.where == "info" else {}

    def legal(self, agent, action):
        return agent == "idle" or self.mask(agent)[action]

    def reward(self, agent, actions):
        return -5.0 - actions["a"]


class Unequal(Toy):
    possible_agents = ("a", "b", "c")

    def observation_space(self, agent):
        nested = spaces.Dict({"place": spaces.Box(-1, 1, (2, 2)), "kind": spaces.MultiDiscrete([2, 3])})
        return {"a": nested, "b": spaces.Discrete(4, start=1), "c": spaces.Box(0, 255, (3,), np.uint8)}[agent]

    def action_space(self, agent):
        if self.continuous:
            uneven = spaces.Box(np.float32([0, -30]), np.float32([5, -10]))
            return {"a": uneven, "b": spaces.Box(2, 3, (1,), np.float64), "c": spaces.Box(-4, 4, (2, 2), int)}[agent]
        digits = spaces.MultiDiscrete([2, 3], start=[1, -1])
        return {"a": spaces.Discrete(2, start=5), "b": spaces.Discrete(4, start=-2), "c": digits}[agent]

    def observe(self, agent):
        space = self.observation_space(agent)
        space.seed(int(self.rng.integers(1000)))
        return space.sample()


class Pictures(Toy):
    def observation_space(self, agent):
        return spaces.Box(0, 255, (96, 32, 3), np.uint8)

    def observe(self, agent):
        return self.rng.integers(256, size=(96, 32, 3), dtype=np.uint8)

    def state(self):
        return np.full((640, 320, 3), 255, np.uint8)

    def render(self):
        return np.full((33, 51, 3), 60 * self.t, np.uint8)


class Target(Toy):
    """The best action lies off centre in uneven bounds."""

    length = 1
    SPACE, BEST = spaces.Box(np.float32([0, -30]), np.float32([5, -10])), np.array([4.0, -26.0])

    def action_space(self, agent):
        return self.SPACE

    def reward(self, agent, actions):
        return -4 * float(np.square((actions[agent] - self.BEST) / (self.SPACE.high - self.SPACE.low)).sum())


class Duel(Toy):
    """Zero-sum: each side gains its first agent's action, and loses the other's."""

    possible_agents = ("red_0", "red_1", "blue_0")
    length = 1

    def reward(self, agent, actions):
        first, last = self.possible_agents[0], self.possible_agents[-1]
        return float(actions[first] - actions[last]) * (-1 if agent == last else 1)


class Noisy(Toy):
    """Draws from the global generators; a `messy` one also reuses its arrays, and has no state."""

    messy, ending = False, "truncated"

    def reset(self, seed=None, options=None):
        self.arrays = {agent: np.zeros(2, np.float32) for agent in self.possible_agents}
        return super().reset(seed)

    def observe(self, agent):
        self.arrays[agent][:] = np.random.normal(), random.random()
        return self.arrays[agent] if self.messy else self.arrays[agent].copy()

    def state(self):
        return super().state() if self.messy else np.concatenate(list(self.arrays.values()))

    def reward(self, agent, actions):
        return float(actions["a"] == 1)


class Faulty(Toy):
    """Agent b goes wrong at step 2, once this copy has been reset more than `after` times."""

    fault, after, resets = None, 0, 0

    def reset(self, seed=None, options=None):
        self.resets += 1
        return super().reset(seed)

    def due(self, fault, agent):
        return (self.fault, agent, self.t) == (fault, "b", 2) and self.resets > self.after

    def observe(self, agent):
        if self.due("raises", agent):
            raise KeyError("lost")
        return np.zeros(5 if self.due("shape", agent) else 2) + (np.nan if self.due("nan", agent) else 0)

    def reward(self, agent, actions):
        return np.inf if self.due("reward", agent) else [1, 2] if self.due("vector", agent) else 1.0


class Rerun(Toy):
    """Its constructor alone seeds it."""

    def __init__(self):
        super().__init__(noise=np.random.default_rng(7))

    def observe(self, agent):
        return self.noise.random(2)


class Slow(Toy):
    def step(self, actions):
        time.sleep(0.02)
        return super().step(actions)


class Sloppy(Toy):
    """Ignores its seed, and is truncated with no final observation."""

    ending = "truncated"

    def observe(self, agent):
        return np.random.default_rng().random(2) + self.t

    def step(self, actions):
        observations, *rest = super().step(actions)
        return observations if self.agents else {}, *rest


def acting_in(space):
    spec = {"unbounded": spaces.Box(-np.inf, np.inf, (1,)), "text": spaces.Text(3), "vast": spaces.Discrete(70_000)}
    return Toy(action_space=lambda agent: spec[space])


def by_turns(convertible):
    from pettingzoo.utils import BaseWrapper, parallel_to_aec

    env = BaseWrapper(parallel_to_aec(Toy()))
    env.metadata = {"is_parallelizable": convertible}
    return env


class Tuples(gymnasium.Env):
    """The second agent finishes a step before the first. Only action 1 is legal for the first."""

    observation_space, action_space = spaces.Tuple([VECTOR] * 2), spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, seed=None, options=None):
        self.t = 0
        return (np.zeros(2), np.ones(2)), {"action_mask": [[0, 1], [1, 1]]}

    def step(self, actions):
        assert self.action_space.contains(actions) and actions[0] == 1
        self.t += 1
        done = [self.t >= 3, self.t >= 2]
        return (np.zeros(2), np.ones(2)), [1, 3 * (self.t < 3)], done, False, {"action_mask": [[0, 1], [1, 1]]}


class Counting(BatchedEnv):
    """Pays `pay` on each of four steps."""

    def __init__(self, copies, seed, pay=1.0):
        super().__init__(uniform_spec(("a", "b"), 1, spaces.Discrete(2), episode_limit=4), copies, seed)
        self.pay = float(pay)

    def start(self, copies):
        self.out.observation[copies] = 0

    def advance(self, copies, actions):
        self.out.observation[copies] += 1
        self.out.individual_reward[copies] = self.out.team_reward[copies] = self.pay
