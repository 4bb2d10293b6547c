"""Environments of awkward shapes and habits, each with a known answer."""

import fcntl
import os
import signal
import subprocess
import time
from pathlib import Path
from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo import AECEnv
from user_envs import Toy

LAMPS = spaces.Box(0, 1, (3,))
THREE = spaces.Discrete(3)


def lamp(index):
    return np.eye(3, dtype=np.float32)[index]


class Lamps(Toy):
    """Each agent sees which of three lamps is lit, four times, and is paid up to 1 for answering in its own way."""

    length, seen, does = 4, LAMPS, THREE

    def observation_space(self, agent):
        return self.seen

    def action_space(self, agent):
        return self.does

    def reset(self, seed=None, options=None):
        self.lit = {}
        return super().reset(seed)

    def observe(self, agent):
        self.asked, self.lit = getattr(self, "asked", {}), self.lit | {agent: self.rng.integers(3)}
        return self.shown(self.lit[agent])

    def step(self, actions):
        self.asked = self.lit
        return super().step(actions)

    def shown(self, lit):
        return lamp(lit)

    def reward(self, agent, actions):
        return float(self.mark(actions[agent], self.asked[agent]))

    def mark(self, action, lit):
        return action == lit


class ChoiceAndAmount(Lamps):
    does = spaces.Dict(what=THREE, amount=spaces.Box(10, 30, ()))

    def mark(self, action, lit):
        return (action["what"] == lit) / 2 + (1 - abs(action["amount"] - 10 * (lit + 1)) / 20) / 2


class Panel(Lamps):
    """3 ** 5 combinations. Knob k is right at (lit + k) mod 3."""

    does = spaces.MultiDiscrete([3] * 5)

    def mark(self, action, lit):
        return np.mean(action == (lit + np.arange(5)) % 3)


class Toggles(Lamps):
    does = spaces.Tuple((spaces.MultiBinary(3), spaces.Discrete(2, start=5)))

    def mark(self, action, lit):
        return np.array_equal(action[0], lamp(lit)) and action[1] == 6


class Crowd(Lamps):
    """The answer is the first feature of the last item, in a list longer than is read item by item."""

    seen = spaces.Sequence(spaces.Box(0, 2, (2,)))

    def shown(self, lit):
        return (*[np.float32([0, 1])] * int(self.rng.integers(40)), np.float32([lit, 0]))


class StatePerAgent(Lamps):
    def present(self):
        return ["a", "b"] if self.t < 2 else ["a"]

    def state(self):
        return {agent: {"lit": lamp(self.lit[agent]), "name": agent} for agent in self.agents}


class OneWorld(Lamps):
    world: ClassVar = {}
    lit = property(lambda self: self.world["lit"], lambda self, value: self.world.update(lit=value))


class Licensed(Lamps):
    """With `lockf`, the licence is a whole process's."""

    def __init__(self, lock="flock"):
        self.licence = Path("licence").open("w")  # noqa: SIM115
        getattr(fcntl, lock)(self.licence, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def close(self):
        self.licence.close()


class Fragile(Lamps):
    """Breaks down on a step for each file in its directory that asks for it, or on every step if one says `always`."""

    def step(self, actions):
        if Path("always").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        for wish in Path().glob("wish.*"):
            try:
                wish.unlink()
            except FileNotFoundError:
                continue
            os._exit(3) if wish.suffix == ".crash" else time.sleep(3600)
        return super().step(actions)


class Waiting(Lamps):
    """Has a helper process, and notes both ids. With `stuck`, a step never returns nor lets go of the GIL."""

    def __init__(self, seconds=0.05):
        self.seconds, self.helper = seconds, subprocess.Popen(["sleep", "3600"])
        Path(f"pids.{os.getpid()}.{self.helper.pid}").touch()

    def step(self, actions):
        time.sleep(self.seconds)
        if Path("stuck").exists():
            Path("is_stuck").touch()
            sum(range(10**14))
        return super().step(actions)


class Alternating(AECEnv):
    """Two players take three turns each. A right answer pays both, or with `rivals` costs the other as much."""

    metadata: ClassVar = {"name": "alternating"}
    possible_agents = ("first", "second")

    def __init__(self, rivals=False):
        self.rivals = rivals

    def observation_space(self, agent):
        return spaces.Dict(observation=spaces.Box(0, 6, (4,)), action_mask=spaces.MultiBinary(3))

    def action_space(self, agent):
        return THREE

    def observe(self, agent):
        return {"observation": np.append(lamp(self.lit), np.float32(self.turn)), "action_mask": np.ones(3, np.int8)}

    def reset(self, seed=None, options=None):
        self.rng, self.agents, self.turn = np.random.default_rng(seed), list(self.possible_agents), 0
        self.rewards, self._cumulative_rewards = dict.fromkeys(self.agents, 0), dict.fromkeys(self.agents, 0)
        self.terminations, self.truncations = dict.fromkeys(self.agents, False), dict.fromkeys(self.agents, False)
        self.infos, self.agent_selection, self.lit = {a: {} for a in self.agents}, "first", self.rng.integers(3)

    def step(self, action):
        if self.terminations[mover := self.agent_selection]:
            return self._was_dead_step(action)
        right = float(action == self.lit)
        self.rewards = {agent: -right if self.rivals and agent != mover else right for agent in self.agents}
        self.turn, self.lit = self.turn + 1, self.rng.integers(3)
        self.agent_selection, self.terminations = self.agents[self.turn % 2], dict.fromkeys(self.agents, self.turn == 6)
        return None


class Keyed(gymnasium.Env):
    """As mobile-env: numbers for keys, one flag for all, and no observation at the end."""

    observation_space, action_space = spaces.Dict({0: LAMPS, 1: LAMPS}), spaces.Dict({0: THREE, 1: THREE})

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.lit = 0, self.np_random.integers(3, size=2)
        return dict(enumerate(map(lamp, self.lit))), {}

    def step(self, actions):
        rewards = {agent: float(action == self.lit[agent]) for agent, action in actions.items()}
        self.t, self.lit = self.t + 1, self.np_random.integers(3, size=2)
        return dict(enumerate(map(lamp, self.lit))) if self.t < 4 else {}, rewards, False, self.t == 4, {}
