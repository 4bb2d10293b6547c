"""Two agents hold a kite against a wind that shows only over time. Our own task, made for MASAC-LV's premise."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import AMBER, BLUE, GREY, draw_discs
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

AGENTS = 2


class CrosswindSettings(Settings):
    wind: float = setting(0.4, "Standard deviation, on each axis, of the wind that an episode draws", ge=0)
    gust: float = setting(0.6, "The same of the gust that each step adds to a leaf's velocity", ge=0)
    same_leaf: bool = setting(False, "Both agents watch one leaf, instead of one each")
    episode_limit: int = setting(50, "Steps in an episode", ge=1)


Constants = constants_of(CrosswindSettings)


class World(NamedTuple):
    wind: np.ndarray  # [copies, 2]
    strain: np.ndarray  # [copies, 2]: the wind plus the agents' mean pull


@njit(cache=True)
def observe(c: CrosswindSettings, wind: np.ndarray, observation: np.ndarray, rng: np.random.Generator) -> None:
    for axis in range(2):
        observation[:, axis] = wind[axis] + c.gust * rng.standard_normal()
        if not c.same_leaf:
            observation[1, axis] = wind[axis] + c.gust * rng.standard_normal()


@njit(cache=True)
def start(c: CrosswindSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        for axis in range(2):
            world.wind[copy, axis] = world.strain[copy, axis] = c.wind * rng.standard_normal()
        observe(c, world.wind[copy], out.observation[copy], rng)


@njit(cache=True)
def advance(
    c: CrosswindSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    for copy in copies:
        wind, strain = world.wind[copy], world.strain[copy]
        for axis in range(2):
            strain[axis] = wind[axis] + (actions[copy, 0, axis] + actions[copy, 1, axis]) / AGENTS
        out.individual_reward[copy] = out.team_reward[copy, 0] = -(strain[0] ** 2 + strain[1] ** 2)
        observe(c, wind, out.observation[copy], rng)


class Crosswind(Task):
    """Cancel a hidden wind, which shows in how a leaf moves from step to step (continuous)."""

    Settings, Constants, start_kernel, advance_kernel = CrosswindSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        pull = spaces.Box(-1, 1, (2,))
        return uniform_spec(agent_names("agent", AGENTS), 2, pull, episode_limit=self.settings.episode_limit)

    def new_world(self) -> World:
        return World(np.zeros((self.copies, 2)), np.zeros((self.copies, 2)))

    def render(self, copy: int = 0) -> np.ndarray:
        """The kite is blue, and belongs on the grey centre. The leaves' velocities are amber."""
        leaves = [(leaf, 0.06, AMBER) for leaf in self.out.observation[copy]]
        return draw_discs([((0, 0), 0.16, GREY), *leaves, (self.world.strain[copy], 0.12, BLUE)], -2, 2)
