"""The real StarCraft II, through oxwhirl/smac (MRRC, 4.2)."""

import logging
import os
import signal
import subprocess
import sys
from contextlib import closing, suppress
from multiprocessing import Pipe
from tempfile import TemporaryFile
from typing import Any

import numpy as np
from gymnasium import spaces

from rl_service.envs import smac_game
from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.envs.drawing import BLUE, RED, draw_discs
from rl_service.envs.task import agent_names, uniform_spec
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.helpers.settings import Settings, setting

MAX_CRASHES = 5  # of one copy, with no battle finished in between
DIFFICULTIES = "123456789A"  # the package's names for them


class SMACSettings(Settings):
    map: str = setting("2s3z", "Any map of the SMAC package")
    difficulty: int = setting(7, "Level of the game's own player", ge=1, le=len(DIFFICULTIES))


class GameLost(Exception):
    """A game's process ended. The message is the last line it wrote."""


class GameProcess:
    """A `smac_game.Game` in a process of its own, since the package needs a slow protobuf, set process-wide."""

    def __init__(self, settings: SMACSettings, seed: int) -> None:
        self.connection, theirs = Pipe()
        self.log = TemporaryFile("a+", errors="replace")  # noqa: SIM115  (closed in `close`)
        self.fought = False  # has finished a battle
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", smac_game.__file__, str(theirs.fileno())],  # -P: or `smac` would be this file
                env=os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"},
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=self.log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            difficulty = DIFFICULTIES[settings.difficulty - 1]
            self.connection.send({"map_name": settings.map, "difficulty": difficulty, "seed": seed})

    def ask(self, request: str, *arguments: Any) -> None:
        with suppress(ConnectionError):  # `answer` reports it
            self.connection.send((request, arguments))

    def answer(self) -> Any:
        try:
            return self.connection.recv()
        except EOFError, ConnectionError:
            self._end()
            self.log.seek(0)
            last_line = self.log.read().strip().rpartition("\n")[2]
            killed = self.process.returncode < 0
            raise GameLost(f"killed by signal {-self.process.returncode}" if killed else last_line) from None

    def _end(self) -> None:
        if self.process.returncode is None:
            self.connection.close()
            self.process.communicate()
            with suppress(ProcessLookupError):  # a process that was killed leaves its game running
                os.killpg(self.process.pid, signal.SIGKILL)

    def close(self) -> None:
        self._end()
        self.log.close()


class SMAC(BatchedEnv):
    """StarCraft II battles in the real game, which must be installed (discrete)."""

    Settings = SMACSettings
    evaluation_copies = 4

    def __init__(self, settings: SMACSettings, copies: int = 1, seed: Seed = None) -> None:
        with closing(GameProcess(settings, 0)) as probe:  # checks the installation, and launches no game
            probe.ask("describe")
            try:
                sizes = probe.answer()
            except GameLost as reason:
                raise InputError(f"smac: {reason}") from None
        spec = uniform_spec(
            agent_names("ally", sizes["n_agents"]),
            sizes["obs_shape"],
            spaces.Discrete(sizes["n_actions"]),
            episode_limit=sizes["episode_limit"],
            state_size=sizes["state_shape"],
            metrics=("win_rate",),
            compact=True,
        )
        super().__init__(spec, copies, seed)
        self.settings = settings
        self.games: dict[int, GameProcess] = {}  # by copy, launched when first needed
        self.crashes = np.zeros(copies, int)

    def start(self, copies: np.ndarray) -> None:
        for copy in copies:
            # Reset during its first battle, the package counts the enemy twice in its reward scale.
            if copy in self.games and not self.games[copy].fought:
                self.games.pop(copy).close()
            if copy not in self.games:
                self.games[copy] = GameProcess(self.settings, int(self.rng.integers(2**31)))
            self.games[copy].ask("reset")
        self._collect(copies)

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        legal = np.take_along_axis(self.out.action_mask[copies], actions[copies, :, None], -1)
        if not legal.all():  # the package would raise, which would pass for a crash
            raise InputError("smac: an action was masked out; choose among those that `action_mask` allows")
        for copy in copies:
            self.games[copy].ask("step", actions[copy].tolist())
        self._collect(copies)

    def _collect(self, copies: np.ndarray) -> None:
        """Read the answers. A copy whose game crashed abandons its episode, and starts another in a new game."""
        out, crashed = self.out, []
        for copy in copies:
            try:
                for field, value in self.games[copy].answer().items():
                    getattr(out, field)[copy] = value
            except GameLost as reason:
                self.games.pop(copy).close()
                self.crashes[copy] += 1
                if self.crashes[copy] == MAX_CRASHES:
                    self.close()
                    raise TrainingError(f"StarCraft II crashed {MAX_CRASHES} times in a row: {reason}") from None
                logging.getLogger("rl_service").warning("StarCraft II crashed (%s); starting a new battle", reason)
                crashed.append(copy)
            else:
                if out.terminated[copy] or out.truncated[copy]:
                    self.games[copy].fought, self.crashes[copy] = True, 0
        if crashed:
            self._restart(np.array(crashed))

    def render(self, copy: int = 0) -> np.ndarray:
        """Where the units stand, with allies in blue and enemies in red."""
        self.games[copy].ask("units")
        side, armies = self.games[copy].answer()
        coloured = zip(armies, (BLUE, RED), strict=True)
        return draw_discs([((x, y), radius, colour) for army, colour in coloured for x, y, radius in army], 0, side)

    def close(self) -> None:
        while self.games:
            self.games.popitem()[1].close()
