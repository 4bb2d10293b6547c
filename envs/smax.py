"""StarCraft micromanagement with no game: a simulator of the rules of SMAX (MRRC, 4.2)."""

import re
from functools import partial

import numpy as np
from gymnasium import spaces

from rl_service.contract.entities import Entities
from rl_service.contract.specs import EnvSpec
from rl_service.envs import smax_rules as rules
from rl_service.envs.drawing import AMBER, BLUE, PALE, RED, Disc, draw_discs
from rl_service.envs.task import Task, agent_names, uniform_spec

KIND_OF_LETTER = {"m": rules.MARINE, "s": rules.STALKER, "z": rules.ZEALOT, "h": rules.HYDRALISK}


def armies(map_name: str) -> tuple[list[int], list[int]]:
    """The kinds of the allies and of the enemies, which a map's name spells out. smacv2 draws its own."""
    map_name = re.sub(r"smacv2_(\d+)_units", r"\1m", map_name)
    sides = [
        [KIND_OF_LETTER[letter] for count, letter in re.findall(r"(\d+)(\D)", side) for _ in range(int(count))]
        for side in map_name.split("_vs_")
    ]
    return sides[0], sides[-1]


class SMAX(Task):
    """StarCraft battles against a scripted enemy, simulated by the rules of SMAX (discrete)."""

    Settings, Constants, start_kernel, advance_kernel = rules.SMAXSettings, rules.Constants, rules.start, rules.advance

    def describe(self) -> EnvSpec:
        allies, enemies = map(len, armies(self.settings.map))
        seen = partial(Entities, size=rules.SEEN_FEATURES, present=0, offset=(1, 2))  # a unit in sight has health
        teammates = seen(start=0, count=allies - 1)
        return uniform_spec(
            agent_names("ally", allies),
            rules.SEEN_FEATURES * (allies + enemies - 1) + rules.OWN_FEATURES,
            spaces.Discrete(rules.ATTACK + enemies),
            episode_limit=self.settings.episode_limit,
            state_size=(rules.OWN_FEATURES + 2) * (allies + enemies),
            metrics=("win_rate",),
            compact=True,
            entities=(teammates, seen(start=teammates.stop, count=enemies, first_action=rules.ATTACK)),
        )

    def new_world(self) -> rules.World:
        kind = np.tile(np.concatenate(armies(self.settings.map)), (self.copies, 1))
        return rules.World(
            kind=kind,
            position=np.zeros((*kind.shape, 2)),
            health=np.zeros(kind.shape),
            cooldown=np.zeros(kind.shape),
            action=np.zeros(kind.shape, np.int64),
            goal=np.zeros((*kind.shape, 2)),
        )

    def render(self, copy: int = 0) -> np.ndarray:
        """Allies are blue and enemies red, with health as the coloured area. Dots lead from a unit to its target."""
        world, allies = rules.World(*(array[copy] for array in self.world)), self.spec.everyone.size
        shots: list[Disc] = []
        bodies: list[Disc] = []
        for unit in np.flatnonzero(world.health):
            centre, stats = world.position[unit], rules.STATS[world.kind[unit]]
            radius, health = stats[rules.RADIUS], world.health[unit] / stats[rules.HEALTH]
            bodies += [(centre, radius, PALE), (centre, radius * health**0.5, BLUE if unit < allies else RED)]
            target = rules.target_of(unit, world.action[unit], allies)
            if target != rules.NOBODY:
                shots += [(point, 0.06, AMBER) for point in np.linspace(centre, world.position[target], 12)]
        return draw_discs([*shots, *bodies], 0, rules.SIDE)
