"""The rules of SMAX battles, as kernels. Units are numbered allies first, and all act at once."""

import math
from typing import Literal, NamedTuple

import numpy as np
from numba import njit

from rl_service.envs.batched import Step
from rl_service.envs.task import constants_of
from rl_service.helpers.settings import Settings, setting

SIDE, SPAWN_SPREAD = 32.0, 2.0
TICKS, TICK = 8, 1 / 16  # ticks in a step, and seconds in a tick
MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0), (0, 0)], np.float64)
STOP, ATTACK = 4, 5  # action ATTACK + k aims at opponent k; enemies count the allies backwards
NOBODY = -1

KINDS = 6
MARINE, MARAUDER, STALKER, ZEALOT, ZERGLING, HYDRALISK = range(KINDS)
HEALTH, DAMAGE, RANGE, SIGHT, SPEED, COOLDOWN, RADIUS = range(7)
STATS = np.zeros((KINDS, 7))
STATS[MARINE] = 45, 9, 5, 9, 3.15, 0.61, 0.375
STATS[MARAUDER] = 125, 10, 6, 10, 2.25, 1.07, 0.5625
STATS[STALKER] = 160, 13, 6, 10, 4.13, 1.87, 0.625
STATS[ZEALOT] = 150, 8, 2, 9, 3.15, 0.86, 0.5
STATS[ZERGLING] = 35, 5, 2, 8, 4.13, 0.5, 0.375
STATS[HYDRALISK] = 80, 12, 5, 9, 3.15, 0.59, 0.625
OWN_FEATURES = 4 + KINDS  # health, x, y, cooldown, kind
SEEN_FEATURES = 7 + KINDS  # health, offset (2), last move (2), last attack, cooldown, kind


Map = Literal[
    "3m", "8m", "25m", "2s3z", "3s5z", "3s_vs_5z", "5m_vs_6m", "10m_vs_11m", "27m_vs_30m", "3s5z_vs_3s6z", "6h_vs_8z",
    "smacv2_5_units", "smacv2_10_units", "smacv2_20_units",
]  # fmt: skip


class SMAXSettings(Settings):
    map: Map = setting("2s3z", "The armies: marines, stalkers, zealots and hydralisks; smacv2 draws them at random")
    episode_limit: int = setting(100, "Steps before an episode is truncated", ge=1)
    win_reward: float = setting(1.0, "Team reward for a win")


Constants = constants_of(SMAXSettings)


class World(NamedTuple):
    kind: np.ndarray  # [copies, units]
    position: np.ndarray  # [copies, units, 2]
    health: np.ndarray  # [copies, units]: zero for the dead
    cooldown: np.ndarray  # [copies, units]: seconds until the weapon is ready
    action: np.ndarray  # [copies, units]: the latest
    goal: np.ndarray  # [copies, units, 2]: where an enemy heads when it sees nobody


class Scratch(NamedTuple):
    """Room to work in, shared by the copies of one call."""

    units: np.ndarray  # a list of units
    harm: np.ndarray  # [units]
    shift: np.ndarray  # [units, 2]
    looks: np.ndarray  # [units, 7]: the features that others see, up to the kind


@njit(cache=True)
def new_scratch(units: int) -> Scratch:
    return Scratch(np.empty(units, np.int64), np.empty(units), np.empty((units, 2)), np.empty((units, 7), np.float32))


@njit(cache=True, inline="always")
def squared_distance(position: np.ndarray, unit: int, other: int) -> float:
    return (position[unit, 0] - position[other, 0]) ** 2 + (position[unit, 1] - position[other, 1]) ** 2


@njit(cache=True, inline="always")
def target_of(unit: int, action: int, allies: int) -> int:
    if action < ATTACK:
        return NOBODY
    return allies + action - ATTACK if unit < allies else allies - 1 - (action - ATTACK)


@njit(cache=True)
def push_apart(kind: np.ndarray, position: np.ndarray, living: np.ndarray, count: int, shift: np.ndarray) -> None:
    """Of the first `count` units in `living`, any two that overlap each give way by half."""
    for index in range(count):
        unit = living[index]
        x, y, radius = position[unit, 0], position[unit, 1], STATS[kind[unit], RADIUS]
        shift[unit, 0] = shift[unit, 1] = 0.0
        for earlier in range(index):
            other = living[earlier]
            dx, dy, touching = x - position[other, 0], y - position[other, 1], radius + STATS[kind[other], RADIUS]
            if dx * dx + dy * dy < touching * touching:
                share = max(touching / (math.sqrt(dx * dx + dy * dy) + 1e-6) - 1, 0.0) / 2
                shift[unit, 0] += share * dx
                shift[unit, 1] += share * dy
                shift[other, 0] -= share * dx
                shift[other, 1] -= share * dy
    for index in range(count):
        unit = living[index]
        position[unit, 0] += shift[unit, 0]
        position[unit, 1] += shift[unit, 1]


@njit(cache=True)
def command_enemies(allies: int, world: World, rng: np.random.Generator, copy: int, in_sight: np.ndarray) -> None:
    """Each keeps its target, else shoots the nearest, else chases a random visible ally, else heads for its goal."""
    kind, position, health, action = world.kind[copy], world.position[copy], world.health[copy], world.action[copy]
    for enemy in range(allies, len(kind)):
        if health[enemy] <= 0:
            continue
        reach, sight = STATS[kind[enemy], RANGE] ** 2, STATS[kind[enemy], SIGHT] ** 2
        kept, target, nearest, seen = target_of(enemy, action[enemy], allies), NOBODY, reach, 0
        for ally in range(allies):
            apart = squared_distance(position, enemy, ally)
            if health[ally] <= 0 or apart >= sight:
                continue
            if ally == kept and apart < reach:
                target = ally
                break
            if apart < nearest:
                target, nearest = ally, apart
            in_sight[seen] = ally
            seen += 1
        if target != NOBODY:
            action[enemy] = ATTACK + allies - 1 - target
            continue
        x, y = world.goal[copy, enemy, 0], world.goal[copy, enemy, 1]
        if seen:
            chased = in_sight[int(rng.random() * seen)]
            x, y = position[chased, 0], position[chased, 1]
        dx, dy = x - position[enemy, 0], y - position[enemy, 1]
        action[enemy] = (0 if dy >= 0 else 2) if abs(dy) >= abs(dx) else (1 if dx > 0 else 3)


@njit(cache=True)
def fight(allies: int, world: World, rng: np.random.Generator, copy: int, scratch: Scratch) -> None:
    """The ticks of one step. In each, units fire and move, the dead leave, and the living are pushed apart."""
    kind, position, health, action = world.kind[copy], world.position[copy], world.health[copy], world.action[copy]
    cooldown, living, harm = world.cooldown[copy], scratch.units, scratch.harm
    count = 0
    for unit in range(len(kind)):
        harm[unit] = 0.0
        if health[unit] > 0:
            living[count] = unit
            count += 1
    for _ in range(TICKS):
        for index in range(count):
            unit = living[index]
            target = target_of(unit, action[unit], allies)
            if (
                target != NOBODY
                and cooldown[unit] <= 0
                and health[target] > 0
                and squared_distance(position, unit, target) < STATS[kind[unit], RANGE] ** 2
            ):
                harm[target] += STATS[kind[unit], DAMAGE]
                cooldown[unit] = STATS[kind[unit], COOLDOWN] + (3 * rng.random() - 1) * TICK
            else:
                cooldown[unit] -= TICK
        survivors = 0
        for index in range(count):
            unit = living[index]
            move, stride = min(action[unit], STOP), STATS[kind[unit], SPEED] * TICK
            x, y = position[unit, 0] + MOVES[move, 0] * stride, position[unit, 1] + MOVES[move, 1] * stride
            position[unit, 0], position[unit, 1] = min(max(x, 0.0), SIDE), min(max(y, 0.0), SIDE)
            health[unit] = max(health[unit] - harm[unit], 0.0) if 0 < x < SIDE and 0 < y < SIDE else 0.0
            harm[unit] = 0.0
            if health[unit] > 0:
                living[survivors] = unit
                survivors += 1
        count = survivors
        push_apart(kind, position, living, count, scratch.shift)


@njit(cache=True)
def observe(allies: int, world: World, out: Step, copy: int, looks: np.ndarray) -> None:
    """An ally sees every other unit within its sight, then itself. The state is each unit's view of itself."""
    kind, position, health, action = world.kind[copy], world.position[copy], world.health[copy], world.action[copy]
    observation, mask, state = out.observation[copy], out.action_mask[copy], out.state[copy]
    units = len(kind)
    observation.fill(0)
    mask.fill(False)
    state.fill(0)
    for unit in range(units):
        state[OWN_FEATURES * units + unit] = unit >= allies
        state[(OWN_FEATURES + 1) * units + unit] = kind[unit] / (KINDS - 1)
        if health[unit] <= 0:
            continue
        at, move, opponents = OWN_FEATURES * unit, min(action[unit], STOP), units - allies if unit < allies else allies
        state[at] = looks[unit, 0] = health[unit] / STATS[kind[unit], HEALTH]
        state[at + 1], state[at + 2] = position[unit, 0] / SIDE, position[unit, 1] / SIDE
        reloading = world.cooldown[copy, unit] / STATS[kind[unit], COOLDOWN]
        state[at + 3] = looks[unit, 6] = min(max(reloading, 0.0), 1.0)
        state[at + 4 + kind[unit]] = 1
        looks[unit, 3], looks[unit, 4] = MOVES[move, 0], MOVES[move, 1]
        looks[unit, 5] = action[unit] / (STOP + opponents) if action[unit] >= ATTACK else 0.0

    for ally in range(allies):
        out.alive[copy, ally] = health[ally] > 0
        mask[ally, STOP] = True
        if health[ally] <= 0:
            continue
        for move in range(STOP):
            mask[ally, move] = True
        reach, sight = STATS[kind[ally], RANGE], STATS[kind[ally], SIGHT]
        for other in range(units):
            apart = squared_distance(position, ally, other)
            if other == ally or health[other] <= 0 or apart >= sight * sight:
                continue
            at = SEEN_FEATURES * (other - (other > ally))
            for feature in range(7):
                observation[ally, at + feature] = looks[other, feature]
            observation[ally, at + 1] = (position[other, 0] - position[ally, 0]) / sight
            observation[ally, at + 2] = (position[other, 1] - position[ally, 1]) / sight
            observation[ally, at + 7 + kind[other]] = 1
            if other >= allies:
                mask[ally, ATTACK + other - allies] = apart < reach * reach
        for feature in range(OWN_FEATURES):
            observation[ally, SEEN_FEATURES * (units - 1) + feature] = state[OWN_FEATURES * ally + feature]


@njit(cache=True)
def gather(position: np.ndarray, x: float, y: float, rng: np.random.Generator) -> None:
    """Puts these units around one place."""
    for unit in range(len(position)):
        position[unit, 0] = x + SPAWN_SPREAD * (2 * rng.random() - 1)
        position[unit, 1] = y + SPAWN_SPREAD * (2 * rng.random() - 1)


@njit(cache=True)
def surround(inside: np.ndarray, outside: np.ndarray, rng: np.random.Generator) -> None:
    """One side stands in the middle, and the other in four groups, each somewhere on the way to its corner."""
    gather(inside, SIDE / 2, SIDE / 2, rng)
    out_by = rng.random(4) * SIDE / 2
    for unit in range(len(outside)):
        group = int(4 * rng.random())
        x, y = SIDE / 2 + out_by[group] * (group // 2 * 2 - 1), SIDE / 2 + out_by[group] * (group % 2 * 2 - 1)
        gather(outside[unit : unit + 1], x, y, rng)


@njit(cache=True)
def draw_armies(kind: np.ndarray, position: np.ndarray, rng: np.random.Generator) -> None:
    """SMACv2: both sides get the same random kinds. They stand as mirror images, or one surrounds the other."""
    allies, layout = len(kind) // 2, rng.random()
    for unit in range(allies):
        kind[unit] = kind[allies + unit] = int(KINDS * rng.random())
    if layout < 0.25:
        surround(position[:allies], position[allies:], rng)
    elif layout < 0.5:
        surround(position[allies:], position[:allies], rng)
    else:
        for unit in range(allies):
            position[unit, 0], position[unit, 1] = SIDE / 2 * rng.random(), SIDE * rng.random()
            position[allies + unit, 0], position[allies + unit, 1] = SIDE - position[unit, 0], position[unit, 1]


@njit(cache=True)
def start(c: SMAXSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray) -> None:
    allies, units = out.alive.shape[1], world.kind.shape[1]
    scratch = new_scratch(units)
    for copy in copies:
        kind, position = world.kind[copy], world.position[copy]
        if c.map[0] == "s":  # smacv2; other names begin with a count
            draw_armies(kind, position, rng)
        else:
            gather(position[:allies], SIDE * 0.25, SIDE * 0.5, rng)
            gather(position[allies:], SIDE * 0.75, SIDE * 0.5, rng)
        for unit in range(units):
            world.health[copy, unit] = STATS[kind[unit], HEALTH]
            world.cooldown[copy, unit], world.action[copy, unit], scratch.units[unit] = 0.0, STOP, unit
        push_apart(kind, position, scratch.units, units, scratch.shift)
        for unit in range(units):
            for axis in range(2):
                world.goal[copy, unit, axis] = SIDE - position[unit, axis]
        observe(allies, world, out, copy, scratch.looks)


@njit(cache=True)
def advance(
    c: SMAXSettings, world: World, out: Step, rng: np.random.Generator, copies: np.ndarray, actions: np.ndarray
) -> None:
    allies, units = out.alive.shape[1], world.kind.shape[1]
    scratch, before, attackers = new_scratch(units), np.empty(units), np.empty(units, np.int64)
    for copy in copies:
        kind, health, action = world.kind[copy], world.health[copy], world.action[copy]
        for unit in range(units):
            before[unit], attackers[unit] = health[unit], 0
        for ally in range(allies):
            action[ally] = actions[copy, ally] if health[ally] > 0 else STOP
            if action[ally] >= ATTACK:
                attackers[target_of(ally, action[ally], allies)] += 1
        command_enemies(allies, world, rng, copy, scratch.units)
        fight(allies, world, rng, copy, scratch)

        earned, reward, allies_left, enemies_left = scratch.harm, 0.0, False, False
        for enemy in range(allies, units):
            earned[enemy] = (before[enemy] - health[enemy]) / (STATS[kind[enemy], HEALTH] * (units - allies))
            reward += earned[enemy]
            enemies_left |= health[enemy] > 0
        for ally in range(allies):
            target = target_of(ally, action[ally], allies)
            out.individual_reward[copy, ally] = 0.0 if target == NOBODY else earned[target] / attackers[target]
            allies_left |= health[ally] > 0
        won = allies_left and not enemies_left
        out.team_reward[copy, 0], out.metrics[copy, 0] = reward + c.win_reward * won, won
        out.terminated[copy] = not (allies_left and enemies_left)
        observe(allies, world, out, copy, scratch.looks)
