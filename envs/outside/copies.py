"""Whether copies of an environment live in worlds of their own. Wrappers of in-process simulators often do not."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice

import numpy as np

from rl_service.envs.batched import Step
from rl_service.envs.outside.adapter import Adapter
from rl_service.envs.outside.sides import random_play
from rl_service.helpers.errors import Explained

PROBE_STEPS, PROBE_SECONDS = 30, 0.25
TURNS = 20  # an environment that ignores its seed can differ by chance


def conflict(one_copy: Callable[[int], Adapter], playing: bool) -> str:
    """What goes wrong with two open; with `playing`, if one plays the same alone and with the other in between."""
    # The run reports any other fault when it gets there.
    with suppress(Explained), closing(one_copy(0)) as env, closing(one_copy(1)) as other:
        env.reset()
        try:
            other.reset()
        except Explained as error:
            return f"a second one fails ({error})"
        if playing and (disturbed := _disturbed(env, other)):
            return f"playing one changes the {', '.join(sorted(disturbed))} of another"
    return ""


def _disturbed(env: Adapter, other: Adapter) -> set[str]:
    import torch  # reports import this package, and need no torch

    def beside() -> Iterator[Step]:
        others = random_play(other, PROBE_STEPS, np.inf)
        for out in _replay(env):
            yield out
            with torch.random.fork_rng([]):  # the adapter keeps only NumPy's and Python's generators apart
                next(others)

    deadline = time.monotonic() + PROBE_SECONDS
    alone = _record(_until(deadline, _replay(env)))
    steps, suspects = len(alone["rewards"]), set(alone)
    for turn in range(TURNS):
        # An order with no period, since some environments keep a counter going from one episode to the next.
        is_alone = turn.bit_count() % 2 == 1
        again = _record(islice(_replay(env) if is_alone else beside(), steps))
        suspects = {name for name in suspects if (again[name] == alone[name]) == is_alone}
        if not suspects:
            break
    return suspects


def _replay(env: Adapter) -> Iterator[Step]:
    env.reseed(0)
    return random_play(env, PROBE_STEPS, np.inf)


def _until(deadline: float, play: Iterator[Step]) -> Iterator[Step]:
    for out in play:
        yield out
        if out.elapsed[0] > 1 and time.monotonic() > deadline:
            return


def _record(play: Iterator[Step]) -> dict[str, list[bytes]]:
    rows = [(out.observation.tobytes(), out.individual_reward.tobytes(), out.elapsed.tobytes()) for out in play]
    return dict(zip(("observations", "rewards", "episode lengths"), map(list, zip(*rows, strict=True)), strict=True))
