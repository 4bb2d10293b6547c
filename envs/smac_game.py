"""One StarCraft II game, served to the `smac` task. It runs as a script, in a process group of its own."""

import os
import signal
import sys
import threading
import time
from contextlib import closing, suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

ATTACK = 6  # action ATTACK + k aims at enemy k
SECONDS_TO_CLOSE = 5
INSTALL = "run `make smac`, or see docs/starcraft.md"


def load(map_name: str, **options: Any) -> Any:
    """The environment, with no game launched yet. Exits with a sentence if something is not installed."""
    package = find_spec("smac")
    if not package:
        sys.exit(f"the package oxwhirl/smac is not installed (`smac` on PyPI is something else); {INSTALL}")
    # Told apart without importing it, which could fail for reasons of its own.
    if not PathFinder.find_spec("env", package.submodule_search_locations or []):
        sys.exit(
            f"the installed `smac` is not oxwhirl/smac (PyPI's is an AutoML tool); `pip uninstall smac`, then {INSTALL}"
        )
    try:
        from absl import flags
        from pysc2 import maps, run_configs
        from smac.env import StarCraft2Env
        from smac.env.starcraft2.maps.smac_maps import get_smac_map_registry
    except ModuleNotFoundError as error:
        sys.exit(f"oxwhirl/smac needs the module '{error.name}'; {INSTALL}")

    if map_name not in get_smac_map_registry():
        sys.exit(f"there is no map '{map_name}'; set env_config.map to one of {', '.join(get_smac_map_registry())}")
    flags.FLAGS.mark_as_parsed()  # pysc2 reads its options from them
    try:
        installation = run_configs.get()
    except Exception as error:  # pysc2 has one kind for no directory, and another for an empty one
        sys.exit(f"StarCraft II was not found ({error}); install it, and set SC2PATH to its directory")
    try:
        installation.map_data(maps.get(map_name).path)
    except ValueError:
        sys.exit(f"the game lacks the map '{map_name}'; unpack SMAC_Maps.zip into {installation.data_dir}/Maps")
    return StarCraft2Env(map_name=map_name, continuing_episode=True, **options)


class Game:
    """Each public method answers one kind of request."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.env = load(**options)

    def describe(self) -> dict[str, Any]:
        return self.env.get_env_info()

    def reset(self) -> dict[str, Any]:
        self.env.reset()
        self._end_if_crashed()
        return self._shown()

    def step(self, actions: list[int]) -> dict[str, Any]:
        env, before = self.env, self._enemy_worth()
        reward, ended, info = env.step(actions)
        self._end_if_crashed()
        healers = np.array([unit.unit_type == env.medivac_id for unit in env.agents.values()])
        targets = np.array(actions) - ATTACK
        attacking = (targets >= 0) & ~healers
        earned = np.maximum(before - self._enemy_worth(), 0) * env.reward_scale_rate / env.max_reward
        individual, aimed = np.zeros(len(actions)), targets[attacking]
        individual[attacking] = earned[aimed] / np.bincount(aimed)[aimed]
        return self._shown() | {
            "team_reward": reward,
            "individual_reward": individual,
            "terminated": ended and not info.get("episode_limit"),
            "truncated": info.get("episode_limit", False),
            "metrics": info["battle_won"],
        }

    def units(self) -> tuple[float, list[list[tuple[float, float, float]]]]:
        """The side of the map, and (x, y, radius) for the living allies and for the living enemies."""
        sides = self.env.agents.values(), self.env.enemies.values()
        living = [[(unit.pos.x, unit.pos.y, unit.radius) for unit in side if unit.health > 0] for side in sides]
        return max(self.env.map_x, self.env.map_y), living

    def _end_if_crashed(self) -> None:
        # The package relaunches a game by itself, but goes on with the old one's units or a wrong reward scale.
        if self.env.force_restarts:
            sys.exit("the connection to the game was lost")

    def _enemy_worth(self) -> np.ndarray:
        """What is left to earn from each enemy: health, shield and the bonus for a kill."""
        units, bonus = self.env.enemies.values(), self.env.reward_death_value
        return np.array([unit.health + unit.shield + bonus if unit.health > 0 else 0 for unit in units])

    def _shown(self) -> dict[str, Any]:
        """Values by field of `Step`."""
        mask = np.array(self.env.get_avail_actions(), bool)
        return {
            "observation": np.array(self.env.get_obs()),
            "state": self.env.get_state(),
            "action_mask": mask,
            "alive": ~mask[:, 0],  # only the dead may do nothing
        }


def die_with_parent() -> None:
    """Standard input closes when the parent lets go or dies. A game that is stuck then must not stay behind."""
    os.read(0, 1)
    time.sleep(SECONDS_TO_CLOSE)
    os.killpg(os.getpid(), signal.SIGKILL)


def serve(connection: Connection) -> None:
    threading.Thread(target=die_with_parent, daemon=True).start()
    game = Game(connection.recv())
    with closing(game.env), suppress(EOFError):
        while True:
            request, arguments = connection.recv()
            connection.send(getattr(game, request)(*arguments))


if __name__ == "__main__":
    serve(Connection(int(sys.argv[1])))
