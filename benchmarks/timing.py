"""One measurement, in any library's virtual environment: `timing.py MODULE WORKLOAD OPTIONS RESULT.json`.

OPTIONS is a JSON object of further arguments to the module's `time_training`.
"""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from time import process_time

import numpy as np
from smax_scripts import random
from workloads import WORKLOADS, Stepping, Training


class Meter:
    """CPU time after the warm-up: in all, and in one part of the work."""

    def __init__(self, work: Stepping | Training) -> None:
        self.work = work
        self.first_step = self.steps = 0
        self.began = self.seconds = self.part_seconds = 0.0

    def running(self, steps: int) -> bool:
        """Call between rounds, with the count of environment steps so far."""
        if self.first_step:
            self.steps, self.seconds = steps - self.first_step, process_time() - self.began
        elif steps >= self.work.warm_steps:
            self.first_step, self.began, self.part_seconds = steps, process_time(), 0.0
        return self.seconds < self.work.seconds

    @contextmanager
    def part(self) -> Iterator[None]:
        """Also a decorator."""
        began = process_time()
        yield
        self.part_seconds += process_time() - began

    @property
    def speed(self) -> float:
        return self.steps / self.seconds

    def training_figures(self) -> dict[str, float]:
        """For a loop whose `part` was its learning."""
        updates = self.steps / self.work.steps_per_update
        return {"speed": self.speed, "update": self.part_seconds / updates}


def time_steps(work: Stepping, mask: np.ndarray, step: Callable) -> dict[str, float]:
    """`step(actions)` returns the next masks, and how many copies took a step."""
    meter, rng, steps = Meter(work), np.random.default_rng(0), 0
    while meter.running(steps):
        actions = random(None, mask, rng)
        with meter.part():
            mask, stepped = step(actions)
        steps += int(stepped)
    return {"speed": meter.steps / meter.part_seconds}


if __name__ == "__main__":
    module, name, options, result_file = sys.argv[1:]
    work, library = WORKLOADS[name], import_module(module)
    if isinstance(work, Stepping):
        figures = library.time_stepping(work)
    else:
        figures = library.time_training(work, **json.loads(options))
    Path(result_file).write_text(json.dumps(figures))
