"""Two players and a payoff table: tasks whose answers are known."""

from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit
from pydantic import field_validator

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import BLUE, PALE, draw_discs
from rl_service.envs.task import Task, agent_names, constants_of, vector_space
from rl_service.helpers.settings import Settings, setting

CHOOSING, SURE, TABLE, STAGES = 0, 1, 2, 3

Table = tuple[tuple[float, ...], ...]


class MatrixSettings(Settings):
    payoff: Table = setting(((0.0, 1.0), (1.0, 8.0)), "Team reward: a row per action of agent 0, a column for agent 1")
    two_step: bool = setting(False, "First, agent 0 chooses a sure reward (action 0) or the table (any other)")
    sure_reward: float = setting(7.0, "The two-step game's sure reward")

    @field_validator("payoff")
    @classmethod
    def _is_a_table(cls, payoff: Table) -> Table:
        if not payoff or not payoff[0] or any(len(row) != len(payoff[0]) for row in payoff):
            raise ValueError("should be rows of equal length")
        return payoff


Constants = constants_of(MatrixSettings)


class World(NamedTuple):
    stage: np.ndarray  # [copies]
    played: np.ndarray  # [copies, 2]: the cell of the table, or -1


@njit(cache=True)
def enter(world: World, out: Step, copy: int, stage: int) -> None:
    world.stage[copy] = stage
    out.observation[copy] = 0
    out.observation[copy, :, stage] = 1


@njit(cache=True)
def start(c: MatrixSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        world.played[copy] = -1
        enter(world, out, copy, CHOOSING if c.two_step else TABLE)


@njit(cache=True)
def advance(
    c: MatrixSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    for copy in copies:
        row, column = actions[copy, 0], actions[copy, 1]
        if world.stage[copy] == CHOOSING:
            enter(world, out, copy, TABLE if row else SURE)
            continue
        reward = c.sure_reward
        if world.stage[copy] == TABLE:
            reward = c.payoff[row][column]
            world.played[copy, 0], world.played[copy, 1] = row, column
        out.team_reward[copy, 0], out.terminated[copy] = reward, True
        out.individual_reward[copy] = reward


class MatrixGame(Task):
    """A payoff table played once, or QMIX's two-step game (discrete)."""

    Settings, Constants, start_kernel, advance_kernel = MatrixSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        agents, shape = agent_names("agent", 2), np.shape(self.settings.payoff)
        action_spaces: dict[str, spaces.Space] = dict(zip(agents, map(spaces.Discrete, shape), strict=True))
        return EnvSpec(dict.fromkeys(agents, vector_space(STAGES)), action_spaces, episode_limit=2)

    def new_world(self) -> World:
        # As tuples, a table of each size would compile its own kernel.
        self.constants = self.constants._replace(payoff=np.array(self.settings.payoff))
        return World(np.zeros(self.copies, np.int64), np.zeros((self.copies, 2), np.int64))

    def render(self, copy: int = 0) -> np.ndarray:
        """The table as discs that grow with the payoff; the cell that was played is blue."""
        payoff, played = np.array(self.settings.payoff), tuple(self.world.played[copy])
        radius = 0.1 + 0.35 * (payoff - payoff.min()) / (np.ptp(payoff) or 1)
        side = max(payoff.shape)
        discs = [
            ((column, side - 1 - row), radius[row, column], BLUE if (row, column) == played else PALE)
            for row, column in np.ndindex(payoff.shape)
        ]
        return draw_discs(discs, -0.5, side - 0.5)
