"""Threads for one run. Work that is recorded in lanes is repeated side by side, each lane in memory of its own."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar

import numba
import torch
from threadpoolctl import threadpool_limits

LANE: ContextVar[int | None] = ContextVar("lane", default=None)
_threads = 1


def use_threads(count: int) -> None:
    global _threads
    _threads = count
    torch.set_num_threads(count)
    threadpool_limits(1, "blas")  # a tape shares out its products itself
    if count > 1:
        numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))


def threads() -> int:
    return _threads


def in_lanes[Result](work: Callable[..., Result], *shares: Iterable[object]) -> list[Result]:
    """As `map`. A lane may not read what another one makes, nor change anything that it did not make."""
    results = []
    for lane, arguments in enumerate(zip(*shares, strict=True)):
        with LANE.set(lane):
            results.append(work(*arguments))
    return results
