"""Three predators must touch a faster prey at once; fewer touches are punished (MASAC-LV, V-A)."""

import math
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from numba import njit

from rl_service.contract.entities import Entities
from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import Step
from rl_service.envs.drawing import BLUE, RED, draw_discs
from rl_service.envs.particles import accelerate, distance, scatter, write_offset, write_vector
from rl_service.envs.task import Task, agent_names, constants_of, uniform_spec
from rl_service.helpers.settings import Settings, setting

PREDATORS, PREY, BODIES = 3, 3, 4  # rows of `World.position`
CAPTURES, COLLISIONS = 0, 1

Three = tuple[float, float, float]


class PredatorPreySettings(Settings):
    scenario: int = setting(1, "1 pays fixed contact rewards (Eq. 26); 2 draws them (Eq. 27)", ge=1, le=2)
    scripted_prey: bool = setting(True, "The prey flees by script; false when `teams` has a team named prey")
    episode_limit: int = setting(120, "Steps in an episode", ge=1)
    dt: float = setting(0.1, "Seconds in a step", gt=0)
    damping: float = setting(0.3, "Share of velocity lost each step", ge=0, le=1)
    predator_radius: float = setting(0.08, "Radius of a predator", gt=0)
    predator_gain: float = setting(3.0, "Force of a predator's full action", gt=0)
    predator_speed: float = setting(1.0, "A predator's speed cap", gt=0)
    prey_radius: float = setting(0.2, "Radius of the prey", gt=0)
    prey_gain: float = setting(4.0, "Force of the prey's full action", gt=0)
    prey_speed: float = setting(1.3, "The prey's speed cap", gt=0)
    contact_rewards: Three = setting((-1.0, -0.2, 7.0), "Scenario 1's reward for one, two and three contacts")
    contact_draws: tuple[Three, Three, Three] = setting(
        ((-0.9, -1.1, -1.3), (-0.2, -0.3, -0.4), (6.0, 7.0, 8.0)), "Scenario 2's draws for one, two and three contacts"
    )
    prey_contact_reward: float = setting(-10.0, "The prey's reward for each predator that touches it")


Constants = constants_of(PredatorPreySettings)


class World(NamedTuple):
    position: np.ndarray  # [copies, bodies, 2]
    velocity: np.ndarray


@njit(cache=True)
def flee(position: np.ndarray) -> tuple[float, float]:
    """The scripted prey's action: away from near predators, and from the walls."""
    x = -0.5 * position[PREY, 0] / (1.05 - abs(position[PREY, 0]))
    y = -0.5 * position[PREY, 1] / (1.05 - abs(position[PREY, 1]))
    for predator in range(PREDATORS):
        cubed = distance(position, PREY, predator) ** 3 + 1e-12
        x += (position[PREY, 0] - position[predator, 0]) / cubed
        y += (position[PREY, 1] - position[predator, 1]) / cubed
    length = math.sqrt(x * x + y * y) + 1e-12
    return x / length, y / length


@njit(cache=True)
def observe(position: np.ndarray, velocity: np.ndarray, observation: np.ndarray) -> None:
    for agent in range(len(observation)):
        row = observation[agent]
        at = write_vector(row, 0, velocity, agent)
        at = write_vector(row, at, position, agent)
        for predator in range(PREDATORS):
            row[at + predator] = distance(position, predator, PREY)
        at += PREDATORS
        for other in range(BODIES):
            if other != agent:
                at = write_offset(row, at, position, other, agent)
                at = write_vector(row, at, velocity, other)


@njit(cache=True)
def start(c: PredatorPreySettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    for copy in copies:
        scatter(world.position[copy], world.velocity[copy], rng)
        observe(world.position[copy], world.velocity[copy], out.observation[copy])


@njit(cache=True)
def advance(
    c: PredatorPreySettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    for copy in copies:
        position, velocity, action = world.position[copy], world.velocity[copy], actions[copy]
        x, y = flee(position) if c.scripted_prey else (float(action[PREY, 0]), float(action[PREY, 1]))
        accelerate(velocity, PREY, c.prey_gain * c.dt * x, c.prey_gain * c.dt * y, c.damping, c.prey_speed)
        for predator in range(PREDATORS):
            x, y = c.predator_gain * c.dt * action[predator, 0], c.predator_gain * c.dt * action[predator, 1]
            accelerate(velocity, predator, x, y, c.damping, c.predator_speed)
        for body in range(BODIES):
            for axis in range(2):
                moved = position[body, axis] + velocity[body, axis] * c.dt
                if abs(moved) > 1:
                    moved = math.copysign(2, moved) - moved
                    velocity[body, axis] *= -1
                position[body, axis] = moved

        contacts, nearest = 0, np.inf
        for predator in range(PREDATORS):
            apart = distance(position, predator, PREY)
            contacts += apart < c.predator_radius + c.prey_radius
            nearest = min(nearest, apart)
            out.individual_reward[copy, predator] = -apart
        reward = -nearest
        if contacts and c.scenario == 1:
            reward += c.contact_rewards[contacts - 1]
        elif contacts:
            reward += c.contact_draws[contacts - 1][int(rng.random() * 3)]
        out.team_reward[copy, 0] = reward
        if not c.scripted_prey:
            out.team_reward[copy, 1] = out.individual_reward[copy, PREY] = c.prey_contact_reward * contacts
        out.metrics[copy, CAPTURES] += contacts == PREDATORS
        out.metrics[copy, COLLISIONS] += contacts == 1
        observe(position, velocity, out.observation[copy])


class PredatorPrey(Task):
    """Three predators must touch a faster prey at once (continuous)."""

    Settings, Constants, start_kernel, advance_kernel = PredatorPreySettings, Constants, start, advance

    @classmethod
    def settings_for_teams(cls, teams: Collection[str]) -> dict[str, Any]:
        return {"scripted_prey": "prey" not in teams}

    def describe(self) -> EnvSpec:
        teams = {"predators": agent_names("predator", PREDATORS)}
        if not self.settings.scripted_prey:
            teams["prey"] = agent_names("prey", 1)
        return uniform_spec(
            [agent for agents in teams.values() for agent in agents],
            19,
            spaces.Box(-1, 1, (2,)),
            episode_limit=self.settings.episode_limit,
            teams=teams,
            entities=(Entities(start=4 + PREDATORS, count=PREDATORS - 1, size=4, offset=(0, 1)),),  # not the last body
            metrics=("captures", "collisions"),
        )

    def new_world(self) -> World:
        return World(np.zeros((self.copies, BODIES, 2)), np.zeros((self.copies, BODIES, 2)))

    def render(self, copy: int = 0) -> np.ndarray:
        c, position = self.settings, self.world.position[copy]
        predators = [(predator, c.predator_radius, BLUE) for predator in position[:PREDATORS]]
        return draw_discs([(position[PREY], c.prey_radius, RED), *predators])
