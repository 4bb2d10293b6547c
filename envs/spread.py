"""Agents cover as many landmarks and avoid each other: mpe2's `simple_spread_v4`, batched."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from rl_service.contract.entities import Entities
from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import BLUE, GREY, draw_discs
from rl_service.envs.particles import accelerate, distance, scatter, write_offset, write_vector
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

LEFT, RIGHT, DOWN, UP, ACTIONS = 1, 2, 3, 4, 5  # action 0 does nothing


class SpreadSettings(Settings):
    agents: int = setting(3, "Number of agents, and of landmarks", ge=1, le=1000)
    continuous: bool = setting(False, "Five thrusts in [0, 1] instead of one of five actions")
    episode_limit: int = setting(25, "Steps in an episode", ge=1)
    local_ratio: float = setting(0.5, "Weight of an agent's own collisions against the team's distances", ge=0, le=1)
    dt: float = setting(0.1, "Seconds in a step", gt=0)
    damping: float = setting(0.25, "Share of velocity lost each step", ge=0, le=1)
    gain: float = setting(5.0, "Force of a full action", gt=0)
    agent_radius: float = setting(0.15, "Radius of an agent", gt=0)
    contact_force: float = setting(100.0, "Stiffness of contact between agents", ge=0)
    contact_margin: float = setting(1e-3, "Distance over which contact sets in", gt=0)


Constants = constants_of(SpreadSettings)


class World(NamedTuple):
    position: np.ndarray  # [copies, agents then landmarks, 2]
    velocity: np.ndarray  # [copies, agents, 2]


@njit(cache=True)
def observe(position: np.ndarray, velocity: np.ndarray, observation: np.ndarray) -> None:
    """The last columns are mpe2's message channels, which stay silent."""
    agents = len(velocity)
    for agent in range(agents):
        row = observation[agent]
        at = write_vector(row, 0, velocity, agent)
        at = write_vector(row, at, position, agent)
        for landmark in range(agents, 2 * agents):
            at = write_offset(row, at, position, landmark, agent)
        for other in range(agents):
            if other != agent:
                at = write_offset(row, at, position, other, agent)


@njit(cache=True)
def start(c: SpreadSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        scatter(world.position[copy], world.velocity[copy], rng)
        observe(world.position[copy], world.velocity[copy], out.observation[copy])


@njit(cache=True)
def advance(
    c: SpreadSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    force = np.empty((c.agents, 2))
    for copy in copies:
        position, velocity = world.position[copy], world.velocity[copy]
        for agent in range(c.agents):
            action = actions[copy, agent]
            if actions.ndim == 3:  # thrusts arrive scaled to ±1
                x, y = (action[RIGHT] - action[LEFT]) / 2, (action[UP] - action[DOWN]) / 2
            else:
                x, y = (action == RIGHT) - (action == LEFT), (action == UP) - (action == DOWN)
            force[agent, 0], force[agent, 1] = c.gain * x, c.gain * y
        for agent in range(c.agents):
            for other in range(agent + 1, c.agents):
                apart = distance(position, agent, other)
                overlap = (2 * c.agent_radius - apart) / c.contact_margin
                if overlap > -40 and apart > 0:  # beyond that the force is below rounding error
                    depth = c.contact_margin * (max(overlap, 0) + math.log1p(math.exp(-abs(overlap))))
                    for axis in range(2):
                        push = c.contact_force * depth * (position[agent, axis] - position[other, axis]) / apart
                        force[agent, axis] += push
                        force[other, axis] -= push
        for agent in range(c.agents):
            for axis in range(2):
                position[agent, axis] += velocity[agent, axis] * c.dt
            accelerate(velocity, agent, force[agent, 0] * c.dt, force[agent, 1] * c.dt, c.damping, np.inf)

        uncovered = team_reward = 0.0
        for landmark in range(c.agents, 2 * c.agents):
            nearest = np.inf
            for agent in range(c.agents):
                nearest = min(nearest, distance(position, agent, landmark))
            uncovered += nearest
        for agent in range(c.agents):
            collisions = 0
            for other in range(c.agents):
                collisions += other != agent and distance(position, agent, other) < 2 * c.agent_radius
            reward = -(1 - c.local_ratio) * uncovered - c.local_ratio * collisions
            out.individual_reward[copy, agent] = reward
            team_reward += reward / c.agents
        out.team_reward[copy, 0] = team_reward
        observe(position, velocity, out.observation[copy])


class Spread(Task):
    """Cover the landmarks without colliding; equal to mpe2's simple_spread_v4 (discrete or continuous)."""

    Settings, Constants, start_kernel, advance_kernel = SpreadSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        c = self.settings
        action_space = spaces.Box(0, 1, (ACTIONS,)) if c.continuous else spaces.Discrete(ACTIONS)
        lists, others = [Entities(start=4, count=c.agents, size=2, offset=(0, 1))], c.agents - 1
        if others:  # teammates, and their silent messages
            lists.append(Entities(start=lists[-1].stop, count=others, size=2, offset=(0, 1)))
            lists.append(Entities(start=lists[-1].stop, count=others, size=2, present=0))
        agents = agent_names("agent", c.agents)
        return uniform_spec(agents, 6 * c.agents, action_space, episode_limit=c.episode_limit, entities=tuple(lists))

    def new_world(self) -> World:
        agents = self.settings.agents
        return World(np.zeros((self.copies, 2 * agents, 2)), np.zeros((self.copies, agents, 2)))

    def render(self, copy: int = 0) -> np.ndarray:
        c, position = self.settings, self.world.position[copy]
        agents = [(agent, c.agent_radius, BLUE) for agent in position[: c.agents]]
        reach = max(1.5, np.abs(position).max() + c.agent_radius)  # there are no walls
        return draw_discs([*agents, *((landmark, 0.05, GREY) for landmark in position[c.agents :])], -reach, reach)
