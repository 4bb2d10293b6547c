"""The base of built-in tasks: settings, a world of arrays, and two Numba kernels."""

from abc import abstractmethod
from collections import namedtuple
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces
from numba import typeof

from rl_service.contract.specs import EnvSpec
from rl_service.envs.batched import BatchedEnv, Seed
from rl_service.helpers.settings import Settings


def constants_of(settings: type[Settings]) -> Any:
    """A named tuple of the settings, which kernels can read. Bind it to `Constants`, so Numba's cache finds it."""
    return namedtuple("Constants", list(settings.model_fields), module=settings.__module__)


def agent_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}_{index}" for index in range(count))


def vector_space(size: int) -> spaces.Box:
    return spaces.Box(-np.inf, np.inf, (size,), np.float32)


def uniform_spec(agents: Sequence[str], observation_size: int, action_space: spaces.Space, **rest: Any) -> EnvSpec:
    """The spec of a task whose agents all have the same spaces."""
    return EnvSpec(dict.fromkeys(agents, vector_space(observation_size)), dict.fromkeys(agents, action_space), **rest)


class Task(BatchedEnv):
    Settings: ClassVar[type[Settings]]
    Constants: ClassVar[Any]
    start_kernel: ClassVar[Callable[..., None]]  # (constants, world, out, rng, copies)
    advance_kernel: ClassVar[Callable[..., None]]  # (constants, world, out, rng, copies, actions)
    evaluation_copies = 256

    def __init__(self, settings: Any, copies: int = 1, seed: Seed = None) -> None:
        self.settings = settings
        super().__init__(self.describe(), copies, seed)
        self.constants = self.Constants(**dict(settings))
        self.world = self.new_world()
        self._compiled: dict[Any, Callable[..., None]] = {}

    @abstractmethod
    def describe(self) -> EnvSpec:
        """The spec that `self.settings` lead to."""

    @abstractmethod
    def new_world(self) -> Any:
        """A named tuple of arrays, copies first, that holds all the task's own state."""

    def start(self, copies: np.ndarray) -> None:
        self._run(type(self).start_kernel, copies)

    def advance(self, copies: np.ndarray, actions: np.ndarray) -> None:
        self._run(type(self).advance_kernel, copies, actions)

    def _run(self, kernel: Any, *arrays: np.ndarray) -> None:
        """Left to itself, Numba works out the type of every argument at every call, which takes longer than a step."""
        arguments = (self.constants, self.world, self.out, self.rng, *arrays)
        key = (kernel, *[(values.dtype, values.ndim, values.flags.c_contiguous) for values in arrays])
        if key not in self._compiled:
            self._compiled[key] = kernel.compile(tuple(map(typeof, arguments)))
        self._compiled[key](*arguments)

    def get_state(self) -> dict[str, Any]:
        return {
            "world": {name: array.copy() for name, array in self.world._asdict().items()},
            "out": {name: array.copy() for name, array in self.out._asdict().items()},
            "rng": self.rng.bit_generator.state,
        }

    def set_state(self, state: dict[str, Any]) -> None:
        for part in ("world", "out"):
            for name, array in getattr(self, part)._asdict().items():
                array[...] = state[part][name]
        self.rng.bit_generator.state = state["rng"]
