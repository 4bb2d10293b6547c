"""Two agents push a box to one of four targets; which one is real stays hidden (MASAC-LV, V-B)."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit
from pydantic import NonNegativeFloat, field_validator

from rl_service.contract.entities import Entities
from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import AMBER, BLUE, GREEN, GREY, PALE, draw_discs
from rl_service.envs.particles import accelerate, distance, write_offset, write_vector
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

AGENTS, BOX, FIRST_TARGET, FIRST_OBSTACLE, BODIES = 2, 2, 3, 7, 9  # rows of `World.position`
SUCCESS, STEPS_TO_TARGET = 0, 1


class BoxSettings(Settings):
    target_probs: tuple[NonNegativeFloat, ...] = setting(
        (1.0, 0.0, 0.0, 0.0), "Chance that the east, north, west and south target is the real one"
    )
    episode_limit: int = setting(100, "Steps in an episode", ge=1)
    dt: float = setting(0.1, "Seconds in a step", gt=0)
    damping: float = setting(0.3, "Share of velocity lost each step", ge=0, le=1)
    gain: float = setting(3.0, "Force of a full action", gt=0)
    max_speed: float = setting(1.0, "Speed cap", gt=0)
    agent_radius: float = setting(0.04, "Radius of an agent", gt=0, le=0.2)
    box_radius: float = setting(0.2, "Radius of the box", gt=0, le=0.5)
    box_mass: float = setting(4.0, "Mass of the box; an agent's is 1", gt=0)
    target_radius: float = setting(0.06, "Radius of a target", gt=0)
    target_distance: float = setting(0.55, "Distance of each target from the centre", gt=0, le=1)
    obstacle_radius: float = setting(0.1, "Radius of an obstacle", gt=0, le=0.3)
    obstacle_offset: float = setting(0.6, "The obstacles stand at ±(offset, offset)")
    contact_gap: float = setting(0.02, "Bodies closer than this touch", gt=0, le=0.1)
    touch_reward: float = setting(1.0, "An agent's reward for touching the box")
    obstacle_reward: float = setting(-1.0, "An agent's reward for touching an obstacle")
    real_reward: float = setting(20.0, "Paid each step while the box is at the real target")
    fake_rewards: tuple[float, ...] = setting((-1.5, -2.0, -2.5), "One is drawn each step at a fake one", min_length=1)

    @field_validator("target_probs")
    @classmethod
    def _is_a_distribution(cls, probs: tuple[float, ...]) -> tuple[float, ...]:
        if len(probs) != 4 or not math.isclose(sum(probs), 1, abs_tol=1e-6):
            raise ValueError("should be four probabilities that sum to 1")
        return probs


Constants = constants_of(BoxSettings)


class World(NamedTuple):
    position: np.ndarray  # [copies, bodies, 2]
    velocity: np.ndarray  # [copies, agents and box, 2]
    real_target: np.ndarray  # [copies]: a row of `position`
    locked_at: np.ndarray  # [copies]: the target that holds the box, or -1


@njit(cache=True, inline="always")
def gap(position: np.ndarray, a: int, b: int, radii: float) -> float:
    return distance(position, a, b) - radii


@njit(cache=True, inline="always")
def obstacle_gap(c: BoxSettings, position: np.ndarray, agent: int) -> float:
    radii = c.agent_radius + c.obstacle_radius
    return min(gap(position, agent, FIRST_OBSTACLE, radii), gap(position, agent, FIRST_OBSTACLE + 1, radii))


@njit(cache=True)
def project_out(position: np.ndarray, body: int, other: int, radii: float, share: float) -> None:
    """Part two overlapping bodies; `body` takes `share` of the move."""
    apart = distance(position, body, other)
    if 0 < apart < radii:
        for axis in range(2):
            move = (position[body, axis] - position[other, axis]) * (radii / apart - 1)
            position[body, axis] += share * move
            position[other, axis] -= (1 - share) * move


@njit(cache=True)
def keep_clear(c: BoxSettings, position: np.ndarray, body: int, radius: float) -> None:
    """Move a body out of the obstacles and inside the walls."""
    for obstacle in range(FIRST_OBSTACLE, BODIES):
        project_out(position, body, obstacle, radius + c.obstacle_radius, 1.0)
    for axis in range(2):
        position[body, axis] = min(max(position[body, axis], radius - 1), 1 - radius)


@njit(cache=True)
def push_box(c: BoxSettings, position: np.ndarray, velocity: np.ndarray, actions: np.ndarray) -> bool:
    """Accelerate the box by the agents' normal forces, if both push into it."""
    force_x = force_y = 0.0
    for agent in range(AGENTS):
        apart = distance(position, agent, BOX)
        normal_x = (position[BOX, 0] - position[agent, 0]) / apart
        normal_y = (position[BOX, 1] - position[agent, 1]) / apart
        push = c.gain * (actions[agent, 0] * normal_x + actions[agent, 1] * normal_y)
        if apart - c.agent_radius - c.box_radius >= c.contact_gap or push <= 0:
            return False
        force_x += push * normal_x
        force_y += push * normal_y
    accelerate(velocity, BOX, force_x * c.dt / c.box_mass, force_y * c.dt / c.box_mass, c.damping, c.max_speed)
    return True


@njit(cache=True)
def observe(position: np.ndarray, velocity: np.ndarray, delivered: bool, observation: np.ndarray) -> None:
    for agent in range(AGENTS):
        row = observation[agent]
        at = write_vector(row, 0, position, agent)
        at = write_vector(row, at, velocity, agent)
        at = write_offset(row, at, position, BOX, agent)
        at = write_vector(row, at, velocity, BOX)
        at = write_offset(row, at, position, 1 - agent, agent)
        for landmark in range(FIRST_TARGET, BODIES):
            at = write_offset(row, at, position, landmark, agent)
        row[at] = delivered


@njit(cache=True)
def start(c: BoxSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        position = world.position[copy]
        position[BOX] = 0
        world.velocity[copy] = 0
        for agent in range(AGENTS):
            clearance = -1.0
            while clearance < c.contact_gap:
                for axis in range(2):
                    position[agent, axis] = (2 * rng.random() - 1) * (1 - c.agent_radius)
                box_gap = gap(position, agent, BOX, c.agent_radius + c.box_radius)
                clearance = min(box_gap, obstacle_gap(c, position, agent))
        draw, target = rng.random(), 0
        while target < 3 and draw >= c.target_probs[target]:
            draw -= c.target_probs[target]
            target += 1
        world.real_target[copy], world.locked_at[copy] = FIRST_TARGET + target, -1
        out.metrics[copy, STEPS_TO_TARGET] = np.nan
        observe(position, world.velocity[copy], world.locked_at[copy] >= 0, out.observation[copy])


@njit(cache=True)
def advance(
    c: BoxSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    for copy in copies:
        position, velocity, action = world.position[copy], world.velocity[copy], actions[copy]
        if world.locked_at[copy] >= 0 or not push_box(c, position, velocity, action):
            velocity[BOX] = 0
        impulse = c.gain * c.dt
        for agent in range(AGENTS):
            accelerate(velocity, agent, impulse * action[agent, 0], impulse * action[agent, 1], c.damping, c.max_speed)
        for body in range(BOX + 1):
            for axis in range(2):
                position[body, axis] += velocity[body, axis] * c.dt
        keep_clear(c, position, BOX, c.box_radius)
        project_out(position, 0, 1, 2 * c.agent_radius, 0.5)

        reward = 0.0
        for agent in range(AGENTS):
            project_out(position, agent, BOX, c.agent_radius + c.box_radius, 1.0)
            keep_clear(c, position, agent, c.agent_radius)
            individual = c.touch_reward * (gap(position, agent, BOX, c.agent_radius + c.box_radius) < c.contact_gap)
            individual += c.obstacle_reward * (obstacle_gap(c, position, agent) < c.contact_gap)
            out.individual_reward[copy, agent] = individual
            reward += individual / AGENTS

        for target in range(FIRST_TARGET, FIRST_OBSTACLE):
            if world.locked_at[copy] < 0 and gap(position, BOX, target, c.box_radius + c.target_radius) < 0:
                world.locked_at[copy] = target
                if target == world.real_target[copy]:
                    out.metrics[copy, SUCCESS], out.metrics[copy, STEPS_TO_TARGET] = 1, out.elapsed[copy]
        if world.locked_at[copy] == world.real_target[copy]:
            reward += c.real_reward
        elif world.locked_at[copy] >= 0:
            reward += c.fake_rewards[int(rng.random() * len(c.fake_rewards))]
        out.team_reward[copy, 0] = reward
        observe(position, velocity, world.locked_at[copy] >= 0, out.observation[copy])


class BoxPushing(Task):
    """Two agents push a box to the real one of four targets (continuous)."""

    Settings, Constants, start_kernel, advance_kernel = BoxSettings, Constants, start, advance

    def describe(self) -> EnvSpec:
        return uniform_spec(
            agent_names("agent", AGENTS),
            23,
            spaces.Box(-1, 1, (2,)),
            episode_limit=self.settings.episode_limit,
            entities=(
                Entities(start=10, count=FIRST_OBSTACLE - FIRST_TARGET, size=2, offset=(0, 1)),
                Entities(start=18, count=BODIES - FIRST_OBSTACLE, size=2, offset=(0, 1)),
            ),
            metrics=("success_rate", "steps_to_target"),
        )

    def new_world(self) -> World:
        position = np.zeros((self.copies, BODIES, 2))
        compass = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])
        position[:, FIRST_TARGET:FIRST_OBSTACLE] = self.settings.target_distance * compass
        position[:, FIRST_OBSTACLE:] = self.settings.obstacle_offset * np.array([[1, 1], [-1, -1]])
        velocity = np.zeros((self.copies, BOX + 1, 2))
        return World(position, velocity, np.zeros(self.copies, np.int64), np.zeros(self.copies, np.int64))

    def render(self, copy: int = 0) -> np.ndarray:
        c, position, real = self.settings, self.world.position[copy], self.world.real_target[copy]
        targets = range(FIRST_TARGET, FIRST_OBSTACLE)
        return draw_discs(
            [
                (position[BOX], c.box_radius, AMBER),
                *((position[target], c.target_radius, GREEN if target == real else PALE) for target in targets),
                *((obstacle, c.obstacle_radius, GREY) for obstacle in position[FIRST_OBSTACLE:]),
                *((agent, c.agent_radius, BLUE) for agent in position[:AGENTS]),
            ]
        )
