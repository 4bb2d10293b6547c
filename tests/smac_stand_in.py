"""Stands in for oxwhirl/smac, pysc2 and the game, with the contract that the real ones have.

Two allies face two enemies. An attack does 10 damage, first to the shield, and a move costs the mover 10 health.
So attacking wins, moving loses and stopping runs out the clock.
"""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np

MODULES = ("absl/__init__", "pysc2/__init__", "smac/env/__init__", "smac/env/starcraft2/maps/smac_maps")
LIMIT = 8


def install(directory):
    """Lay out the packages for PYTHONPATH, and a game with one of its two maps for SC2PATH."""
    for module in MODULES:
        path = directory / f"{module}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("from smac_stand_in import *")
    (directory / "smac/__init__.py").touch()
    (directory / "game/Maps").mkdir(parents=True)
    (directory / "game/Maps/2s3z").touch()


def _find_game():
    directory = Path(os.environ["SC2PATH"])
    installed = {path.name for path in (directory / "Maps").iterdir()}

    def map_data(path):
        if path not in installed:
            raise ValueError(f"Map {path} not found")

    return SimpleNamespace(data_dir=directory, map_data=map_data)


def _ordered(event):
    """Tests order an event by making a file in the game's directory. It happens once."""
    try:
        Path(os.environ["SC2PATH"], event).unlink()
    except FileNotFoundError:
        return False
    return True


def get_smac_map_registry():
    return {"2s3z": {}, "3s5z": {}}


flags = SimpleNamespace(FLAGS=SimpleNamespace(mark_as_parsed=lambda: None))
maps = SimpleNamespace(get=lambda name: SimpleNamespace(path=name))
run_configs = SimpleNamespace(get=_find_game)


def _army(x, shield):
    spots = [SimpleNamespace(x=x, y=y) for y in (14, 18)]
    return {i: SimpleNamespace(health=20, shield=shield, unit_type=1, pos=p, radius=1) for i, p in enumerate(spots)}


class StarCraft2Env:
    reward_death_value, reward_win, reward_scale_rate = 10, 200, 20
    map_x = map_y = 32
    medivac_id = 0

    def __init__(self, map_name, difficulty, seed, continuing_episode=False):
        assert os.environ["PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION"] == "python"
        self.seed, self.difficulty, self.continuing_episode = seed, difficulty, continuing_episode
        self.max_reward = 2 * self.reward_death_value + self.reward_win
        self.episodes = self.force_restarts = 0
        self.game = None

    def get_env_info(self):
        return {"n_agents": 2, "obs_shape": 3, "state_shape": 4, "n_actions": 8, "episode_limit": LIMIT}

    def reset(self):
        if not self.episodes:
            self.close()
            if Path(os.environ["SC2PATH"], "broken").exists():
                raise RuntimeError("Failed to connect to the SC2 websocket")
            self.game = subprocess.Popen(["sleep", "100"])
            self.max_reward += 60
            with Path(os.environ["SC2PATH"], "launches").open("a") as launches:
                print(os.getpid(), self.game.pid, self.seed, self.difficulty, file=launches)
        self.agents, self.enemies, self.steps = _army(10, 0), _army(22, 10), 0
        if _ordered("crash in reset"):  # reported to nobody; the units are the old game's, and soon count as dead
            self.force_restarts += 1
        return self.get_obs(), self.get_state()

    def step(self, actions):
        assert all(legal[action] for legal, action in zip(self.get_avail_actions(), actions, strict=True))
        if _ordered("hang"):
            self.game.wait()
        if _ordered("crash"):
            self.force_restarts += 1
            return 0, True, {}
        self.steps += 1
        reward = 0
        for ally, action in zip(self.agents.values(), actions, strict=True):
            if 2 <= action < 6:
                ally.health -= 10
            elif action >= 6 and (enemy := self.enemies[action - 6]).health:
                enemy.health, enemy.shield = enemy.health - 10 + enemy.shield, 0
                reward += 10 + self.reward_death_value * (not enemy.health)
        won, lost = (not any(unit.health for unit in side.values()) for side in (self.enemies, self.agents))
        info = {"battle_won": won}
        if self.steps == LIMIT and not (won or lost) and self.continuing_episode:
            info["episode_limit"] = True
        ended = won or lost or self.steps == LIMIT
        self.episodes += ended
        return (reward + self.reward_win * won) / (self.max_reward / self.reward_scale_rate), ended, info

    def get_state(self):
        return np.array([unit.health / 20 for unit in (*self.agents.values(), *self.enemies.values())], np.float32)

    def get_obs(self):
        state = self.get_state()
        return [state[[index, 2, 3]] * (ally.health > 0) for index, ally in self.agents.items()]

    def get_avail_actions(self):
        living = [0, 1, 1, 1, 1, 1, *(int(enemy.health > 0) for enemy in self.enemies.values())]
        return [living if ally.health else [1] + [0] * 7 for ally in self.agents.values()]

    def close(self):
        if self.game:
            self.game.kill()
            self.game.wait()
