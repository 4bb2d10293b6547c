"""How well a sweep uses the cores, and whether a long one slows down or grows. Run it on an idle machine.

python benchmarks/sweep_scaling.py speedup [--seconds 60] [--trials 8]
python benchmarks/sweep_scaling.py many [--trials 500]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import psutil

from rl_service.runs.metrics import read_rows

COMMAND = (sys.executable, "-m", "rl_service")
LONG = ("algorithm=masac", "env=box_pushing")
TINY = ("algorithm=vdn", "env=matrix_game", "steps=256", "training.warmup_steps=64", "evaluation.episodes=8")
PROBE_STEPS, PARTS = 40_000, 5


def timed(*arguments: str) -> float:
    started = time.perf_counter()
    subprocess.run([*COMMAND, *arguments], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def speedup(trials: int, seconds: float) -> None:
    """Whole commands are timed, so the sweep pays for Ray's start and for its report."""
    timed("train", *LONG, f"steps={PROBE_STEPS}", "--out", "probe")  # also fills Numba's cache and makes the store
    steps = int(seconds * read_rows(Path("probe/metrics.csv"))[-1]["throughput/env_steps_per_second"])
    job = (*LONG, f"steps={steps}")
    sequence = sum(timed("train", *job, f"seed={seed}", "--out", f"alone/{seed}") for seed in range(trials))
    sweep = timed("sweep", *job, f"seeds={trials}", "--out", "sweep")
    print(f"{trials} trials of {steps:,} steps on {os.cpu_count()} cores")
    print(f"in sequence {sequence:.0f} s, as a sweep {sweep:.0f} s: {sequence / sweep:.2f}× as fast")


def many(trials: int) -> None:
    """Time and resident memory, sampled as each trial ends. The first trial, which starts the workers, is left out."""
    arguments = [*COMMAND, "sweep", *TINY, f"seeds={trials}", "--out", "sweep"]
    samples = []
    with psutil.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as driver:
        for line in driver.stderr:
            if line.startswith("["):
                largest = max(child.memory_info().rss for child in driver.children(recursive=True))
                samples.append((time.perf_counter(), driver.memory_info().rss / 1e6, largest / 1e6))
            else:
                print(line, end="", file=sys.stderr)
    if driver.returncode:
        sys.exit(driver.returncode)
    print("trials      s per trial  driver MB  largest worker MB")
    for first, last in pairwise(part * (trials - 1) // PARTS for part in range(PARTS + 1)):
        ended, driver_mb, worker_mb = samples[last]
        each = (ended - samples[first][0]) / (last - first)
        print(f"{first + 2:>4}-{last + 1:<5} {each:12.3f} {driver_mb:10.0f} {worker_mb:18.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["speedup", "many"])
    parser.add_argument("--trials", type=int, help="by default 8 for speedup, and 500 for many (at least 6)")
    parser.add_argument("--seconds", type=float, default=60, help="the training time of a speedup trial")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if options.case == "speedup":
            speedup(options.trials or 8, options.seconds)
        else:
            many(options.trials or 500)


if __name__ == "__main__":
    main()
