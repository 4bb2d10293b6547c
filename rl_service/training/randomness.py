"""Independent random streams, all derived from a job's seed."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import torch

CPU = torch.device("cpu")


class Purpose(IntEnum):
    WEIGHTS = 0
    LEARNING = 1
    ROLLOUT = 2
    SELECTION = 3  # the episodes of periodic evaluation, which pick the best policy
    TEST = 4  # the episodes of the reported result
    OPPONENT = 5  # which earlier policy self-play meets


def stream(seed: int, purpose: Purpose, *key: int) -> np.random.SeedSequence:
    """No two (seed, purpose, key) share a stream, as they would with `seed + worker_index`."""
    return np.random.SeedSequence(seed, spawn_key=(purpose, *key))


class TorchRandomness:
    """Lends torch's global generator to one stream, so that algorithms can call plain `torch.randn`.

    Whatever else the process draws, before or between, changes nothing. Learners that share a stream take
    different `rank`s of it.
    """

    def __init__(self, seed: np.random.SeedSequence | int, device: torch.device = CPU) -> None:
        self.rng, self.device = np.random.default_rng(seed), device

    @contextmanager
    def active(self, rank: int = 0) -> Iterator[None]:
        seed = int(np.random.SeedSequence([int(self.rng.integers(2**63)), rank]).generate_state(1)[0])
        generators = [torch.default_generator]
        if self.device.type == "cuda":
            generators.append(torch.cuda.default_generators[self.device.index or 0])
        borrowed = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, borrowed, strict=True):
                generator.set_state(state)

    def get_state(self) -> Any:
        return self.rng.bit_generator.state

    def set_state(self, state: Any) -> None:
        self.rng.bit_generator.state = state
