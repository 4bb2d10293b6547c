"""Trains algorithms with their defaults on the suite, and prints their scores. It resumes if it is stopped.

python -m benchmarks.suite.score [--algorithm NAME ...] [--task NAME ...] [--seed N ...] [--rewards 1e4]
"""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated, Any

import typer
from scipy.stats import trim_mean

from benchmarks.suite.tasks import TASKS
from benchmarks.tables import print_row

HEADLINE = ["masac_lv", "mrrc", "mappo", "masac", "qmix"]
HELD_OUT = [name for name, task in TASKS.items() if task.held_out]


def train(job: dict[str, Any], run: Path) -> tuple[float, float]:
    """The final policy's test return, and the CPU-seconds of the whole command."""
    if not (cost := run / "cpu_seconds").exists():
        words = [f"{key}={json.dumps(value)}" for key, value in job.items()]
        command = [sys.executable, "-m", "rl_service", "train", *words, "--out", str(run)]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        if status:
            return float("nan"), float("nan")
        cost.write_text(f"{usage.ru_utime + usage.ru_stime:.0f}\n")
    return json.loads((run / "result.json").read_text())["evaluation"]["return_mean"], float(cost.read_text())


def main(
    algorithm: list[str] = HEADLINE,
    task: list[str] = HELD_OUT,
    seed: list[int] = [701, 702, 703],  # noqa: B006
    observations: Annotated[float, typer.Option(help="Multiplies them.")] = 1,
    rewards: Annotated[float, typer.Option(help="Multiplies them.")] = 1,
    steps: Annotated[int | None, typer.Option(help="Instead of each task's own.")] = None,
    out: Path = Path("runs/suite"),
    cores: int = 2,
) -> None:
    pairs = [(name, TASKS[own]) for name in algorithm for own in task if TASKS[own].fits(name)]
    runs = {}
    with ThreadPoolExecutor(cores) as pool:
        for number in seed:
            for name, own in pairs:
                job = own.job(observations=observations, rewards=rewards)
                job |= {"algorithm": name, "seed": number, "steps": steps or own.steps}
                folder = f"{name}-{own.name}-{job['steps']}-{observations:g}-{rewards:g}-{number}"
                runs[name, own.name, number] = pool.submit(train, job, out / folder)
    scores: dict[str, list[float]] = {}
    print_row("Algorithm", "Task", "Return, by seed", "Score, by seed", "Most CPU-seconds", header=True)
    for name, own in pairs:
        paid, seconds = zip(*(runs[name, own.name, number].result() for number in seed), strict=True)
        returns = [value / rewards for value in paid]
        scores.setdefault(name, []).extend(map(own.score, returns))
        shown = ", ".join(f"{value:.4g}" for value in returns), ", ".join(f"{own.score(v):.2f}" for v in returns)
        print_row(f"`{name}`", own.name, *shown, f"{max(seconds):.0f}")
    print()
    print_row("Algorithm", "Interquartile mean", "Lowest", header=True)
    for name, own_scores in scores.items():
        print_row(f"`{name}`", f"{trim_mean(own_scores, 0.25):.2f}", f"{min(own_scores):.2f}")


if __name__ == "__main__":
    typer.run(main)
