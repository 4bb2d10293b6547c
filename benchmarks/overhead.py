"""Where a default run's time and memory go: `python benchmarks/overhead.py algorithm=mappo env=smax`.

Runs `rl-service train` in this process, in an empty directory, with a clock round each part. All times are CPU time.
"""

import os
import resource
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir, suppress
from functools import wraps
from typing import Any

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as the command does, before its imports

import psutil

from rl_service import cli
from rl_service.training.evaluation import Evaluator
from rl_service.training.replay import Replay
from rl_service.training.rollout import Rollout
from rl_service.training.trainer import Trainer

OVERHEADS = ("RLlib", "MLflow", "checkpoints", "evaluation")
seconds: Counter[str] = Counter()
started: list[float] = []
beside_replay: list[float] = []  # resident megabytes, at each report
replays: set[Replay] = set()


def clock(part: str, owner: type, name: str, after: Callable[[Any], None] = lambda self: None) -> None:
    method = getattr(owner, name)

    @wraps(method)
    def timed(self: Any, *args: Any, **kwargs: Any) -> Any:
        start = time.thread_time()
        try:
            return method(self, *args, **kwargs)
        finally:
            seconds[part] += time.thread_time() - start
            after(self)

    setattr(owner, name, timed)


def replay_megabytes() -> float:
    return sum(own.filled / own.capacity * values.nbytes for own in replays for _, values, _ in own.ring.items()) / 1e6


def main() -> None:
    process, before_rllib = psutil.Process(), time.thread_time()
    from rl_service.runs.metrics import MetricsFile
    from rl_service.runs.tracking import Tracker
    from rl_service.runs.train import Run

    seconds["RLlib"] = time.thread_time() - before_rllib
    clock("sampling", Rollout, "sample", lambda _: started or started.append(time.time() - process.create_time()))
    clock("learning", Trainer, "learn", lambda trainer: trainer.replay and replays.add(trainer.replay))
    clock("evaluation", Evaluator, "__call__")
    clock("checkpoints", Run, "_save_policies")
    clock("checkpoints", Run, "_save_checkpoint")
    clock("MLflow", Tracker, "_keep_syncing")
    clock("run", Run, "complete")
    clock(
        "", MetricsFile, "append", lambda _: beside_replay.append(process.memory_info().rss / 1e6 - replay_megabytes())
    )
    sys.argv[1:1] = ["train"]
    with tempfile.TemporaryDirectory() as directory, chdir(directory), suppress(SystemExit):
        cli.main()

    # Whatever else a run does, metrics.csv included, is put down to RLlib, as its import is.
    seconds["RLlib"] += seconds["run"] - sum(seconds[part] for part in ("sampling", "learning", *OVERHEADS[2:]))
    total, peak = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    for part in ("sampling", "learning", *OVERHEADS):
        print(f"{part:12} {seconds[part]:6.1f} s {seconds[part] / total:6.1%}")
    print(f"{', '.join(OVERHEADS)}: {sum(seconds[part] for part in OVERHEADS) / total:.1%} of {total:.0f} s")
    print(f"The first round was sampled {started[0]:.1f} s after the command")
    quarters = ", ".join(f"{beside_replay[(len(beside_replay) - 1) * quarter // 4]:.0f}" for quarter in range(1, 5))
    print(f"Peak memory {peak:.0f} MB, with {replay_megabytes():.0f} of replay; beside replay, by quarter: {quarters}")


if __name__ == "__main__":
    main()
