"""Food draws each agent near a gate that pays only the whole team. Our own task, made for MRRC's premise."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import AMBER, BLUE, GREEN, PALE, draw_discs
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0), (0, 0))


class LureSettings(Settings):
    agents: int = setting(3, "Number of agents", ge=1, le=1000)
    size: int = setting(11, "Cells along a side. The food is in the middle, and the gate east of it", ge=3, le=1000)
    episode_limit: int = setting(40, "Steps in an episode", ge=1)
    food_reward: float = setting(1.0, "Individual reward for a step on the food")
    distance_cost: float = setting(0.1, "Individual cost of each cell to the food", ge=0)


Constants = constants_of(LureSettings)


class World(NamedTuple):
    cell: np.ndarray  # [copies, agents, 2]


@njit(cache=True)
def observe(c: LureSettings, cell: np.ndarray, observation: np.ndarray) -> None:
    """An agent's own column and row, each one-hot."""
    observation[:] = 0
    for agent in range(c.agents):
        observation[agent, cell[agent, 0]] = observation[agent, c.size + cell[agent, 1]] = 1


@njit(cache=True)
def start(c: LureSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        for agent in range(c.agents):
            for axis in range(2):
                world.cell[copy, agent, axis] = int(rng.random() * c.size)
        observe(c, world.cell[copy], out.observation[copy])


@njit(cache=True)
def advance(
    c: LureSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    middle = c.size // 2
    for copy in copies:
        cell, at_gate = world.cell[copy], 0
        for agent in range(c.agents):
            for axis in range(2):
                cell[agent, axis] = min(max(cell[agent, axis] + MOVES[actions[copy, agent]][axis], 0), c.size - 1)
            east, north = cell[agent, 0] - middle, cell[agent, 1] - middle
            to_food = abs(east) + abs(north)
            out.individual_reward[copy, agent] = -c.distance_cost * to_food if to_food else c.food_reward
            at_gate += east == 1 and north == 0
        out.team_reward[copy, 0] = at_gate == c.agents
        observe(c, cell, out.observation[copy])


class Lure(Task):
    """Each agent is paid on the food, and the team only while all stand on the gate beside it (discrete)."""

    Settings, Constants, start_kernel, advance_kernel = LureSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        c, agents = self.settings, agent_names("agent", self.settings.agents)
        return uniform_spec(agents, 2 * c.size, spaces.Discrete(len(MOVES)), episode_limit=c.episode_limit)

    def new_world(self) -> World:
        return World(np.zeros((self.copies, self.settings.agents, 2), np.int64))

    def render(self, copy: int = 0) -> np.ndarray:
        size, middle = self.settings.size, self.settings.size // 2
        floor = [(point, 0.06, PALE) for point in np.ndindex(size, size)]
        places = [((middle, middle), 0.48, AMBER), ((middle + 1, middle), 0.48, GREEN)]
        return draw_discs([*floor, *places, *((cell, 0.3, BLUE) for cell in self.world.cell[copy])], -0.5, size - 0.5)
