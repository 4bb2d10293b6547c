"""Predators on a grid catch prey in pairs; a lone attempt is punished (MRRC, 4.1)."""

from typing import NamedTuple, Self

import numpy as np
from gymnasium import spaces
from numba import njit
from pydantic import model_validator

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import BLUE, PALE, RED, draw_discs
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

MOVES = ((0, 1), (1, 0), (0, -1), (-1, 0))  # actions 0 to 3
STAY, CATCH, ACTIONS = 4, 5, 6
EMPTY, WALL = -1, -2  # in `World.grid`; other cells hold a body's index


class GridSettings(Settings):
    predators: int = setting(6, "Number of predators", ge=2, le=1000)
    prey: int = setting(1, "Number of prey", ge=1, le=1000)
    size: int = setting(12, "Cells along a side", ge=2, le=1000)
    view_radius: int = setting(2, "Cells that a predator sees in each direction", ge=1, le=50)
    episode_limit: int = setting(200, "Steps before an episode is truncated", ge=1)
    capture_reward: float = setting(10.0, "Team reward for a capture")
    penalty: float = setting(0.1, "Team cost of a lone catch", ge=0)
    distance_cost: float = setting(0.1 / 6, "Individual cost of each cell to the nearest prey", ge=0)
    catcher_reward: float = setting(5.0, "Individual reward for joining a capture")

    @model_validator(mode="after")
    def _all_fit(self) -> Self:
        if self.predators + self.prey > self.size**2:
            raise ValueError(f"{self.predators} predators and {self.prey} prey do not fit; raise size")
        return self


Constants = constants_of(GridSettings)


class World(NamedTuple):
    grid: np.ndarray  # [copies, side, side], with a border of walls as wide as the view
    cell: np.ndarray  # [copies, bodies, 2]: predators, then prey
    present: np.ndarray  # [copies, bodies]


@njit(cache=True, inline="always")
def neighbour(grid: np.ndarray, cell: np.ndarray, body: int, move: int) -> int:
    return grid[cell[body, 0] + MOVES[move][0], cell[body, 1] + MOVES[move][1]]


@njit(cache=True, inline="always")
def walk(grid: np.ndarray, cell: np.ndarray, body: int, move: int) -> None:
    grid[cell[body, 0], cell[body, 1]] = EMPTY
    cell[body, 0] += MOVES[move][0]
    cell[body, 1] += MOVES[move][1]
    grid[cell[body, 0], cell[body, 1]] = body


@njit(cache=True, inline="always")
def remove(grid: np.ndarray, cell: np.ndarray, present: np.ndarray, body: int) -> None:
    grid[cell[body, 0], cell[body, 1]] = EMPTY
    present[body] = False


@njit(cache=True)
def shuffle(rng: np.random.Generator, order: np.ndarray) -> None:
    # Generator.shuffle takes Numba several seconds to compile.
    for last in range(len(order) - 1, 0, -1):
        other = int(rng.random() * (last + 1))
        order[last], order[other] = order[other], order[last]


@njit(cache=True)
def observe(c: GridSettings, world: World, out: Step, copy: int) -> None:
    """Two planes around each predator: predators (+1) with walls (-1), and prey."""
    grid, cell, present = world.grid[copy], world.cell[copy], world.present[copy]
    observation, mask, state = out.observation[copy], out.action_mask[copy], out.state[copy]
    radius, side = c.view_radius, 2 * c.view_radius + 1
    observation[:] = 0
    mask[:] = False
    for predator in range(c.predators):
        out.alive[copy, predator] = present[predator]
        mask[predator, STAY] = True
        if not present[predator]:
            continue
        for x in range(side):
            for y in range(side):
                seen = grid[cell[predator, 0] + x - radius, cell[predator, 1] + y - radius]
                if seen != EMPTY:
                    plane = side * side if seen >= c.predators else 0
                    observation[predator, plane + x * side + y] = -1 if seen == WALL else 1
        for move in range(4):
            seen = neighbour(grid, cell, predator, move)
            mask[predator, move] = seen != WALL
            mask[predator, CATCH] |= seen >= c.predators
    for body in range(len(cell)):
        for axis in range(2):
            state[3 * body + axis] = present[body] * (2 * (cell[body, axis] - radius) / (c.size - 1) - 1)
        state[3 * body + 2] = present[body]


@njit(cache=True)
def start(c: GridSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    border = c.view_radius
    for copy in copies:
        grid, cell = world.grid[copy], world.cell[copy]
        grid[border:-border, border:-border] = EMPTY
        world.present[copy] = True
        for body in range(len(cell)):
            x = y = 0
            while grid[x, y] != EMPTY:
                x, y = border + int(rng.random() * c.size), border + int(rng.random() * c.size)
            grid[x, y], cell[body, 0], cell[body, 1] = body, x, y
        observe(c, world, out, copy)


@njit(cache=True)
def advance(
    c: GridSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    predators, all_prey = np.arange(c.predators), np.arange(c.predators, c.predators + c.prey)
    catchers, free_moves = np.empty(4, np.int64), np.empty(4, np.int64)
    for copy in copies:
        grid, cell, present = world.grid[copy], world.cell[copy], world.present[copy]
        action, individual = actions[copy], out.individual_reward[copy]
        individual[:] = 0
        reward = 0.0
        shuffle(rng, predators)
        for predator in predators:
            move = action[predator]
            if present[predator] and move < STAY and neighbour(grid, cell, predator, move) == EMPTY:
                walk(grid, cell, predator, move)

        shuffle(rng, all_prey)
        for prey in all_prey:
            if not present[prey]:
                continue
            catching = free = 0
            for move in range(4):
                seen = neighbour(grid, cell, prey, move)
                if seen == EMPTY:
                    free_moves[free] = move
                    free += 1
                elif 0 <= seen < c.predators and action[seen] == CATCH:
                    catchers[catching] = seen
                    catching += 1
            if catching >= 2:
                reward += c.capture_reward
                remove(grid, cell, present, prey)
                for catcher in catchers[:catching]:
                    individual[catcher] = c.catcher_reward
                    remove(grid, cell, present, catcher)
            else:
                reward -= c.penalty * catching
                if free:
                    walk(grid, cell, prey, free_moves[int(rng.random() * free)])

        hunting = False
        for predator in predators:
            nearest = 2 * c.size
            for prey in all_prey:
                if present[predator] and present[prey]:
                    apart = abs(cell[predator, 0] - cell[prey, 0]) + abs(cell[predator, 1] - cell[prey, 1])
                    nearest = min(nearest, apart)
            if nearest < 2 * c.size:
                individual[predator] -= c.distance_cost * nearest
                hunting = True
        out.team_reward[copy, 0], out.terminated[copy] = reward, not hunting
        observe(c, world, out, copy)


class GridPredatorPrey(Task):
    """Predators with a partial view catch prey in pairs on a grid (discrete)."""

    Settings, Constants, start_kernel, advance_kernel = GridSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        c = self.settings
        return uniform_spec(
            agent_names("predator", c.predators),
            2 * (2 * c.view_radius + 1) ** 2,
            spaces.Discrete(ACTIONS),
            episode_limit=c.episode_limit,
            state_size=3 * (c.predators + c.prey),
            compact=True,
        )

    def new_world(self) -> World:
        c = self.settings
        side, bodies = c.size + 2 * c.view_radius, c.predators + c.prey
        return World(
            np.full((self.copies, side, side), WALL, np.int16),
            np.zeros((self.copies, bodies, 2), np.int64),
            np.zeros((self.copies, bodies), bool),
        )

    def render(self, copy: int = 0) -> np.ndarray:
        c, cell = self.settings, self.world.cell[copy] - self.settings.view_radius
        floor = [(point, 0.06, PALE) for point in np.ndindex(c.size, c.size)]
        present = np.flatnonzero(self.world.present[copy])
        bodies = [(cell[body], 0.42, BLUE if body < c.predators else RED) for body in present]
        return draw_discs([*floor, *bodies], -0.5, c.size - 0.5)
