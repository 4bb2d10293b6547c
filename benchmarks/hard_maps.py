"""Trains an algorithm with its defaults on SMAX's maps, and prints the table in docs/starcraft.md.

A run that is already in `--out` is not made again.
"""

import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Annotated, Any, get_args

import typer
from scipy.stats import trim_mean
from tables import print_row

from rl_service.envs.smax_rules import Map

EPISODES = 1000


def train(algorithm: str, map_name: str, seed: int, out: Path) -> dict[str, Any]:
    """The final policy's result, and the CPU time of the whole command."""
    run = out / algorithm / map_name / f"seed_{seed}"
    if not (timing := run.with_suffix(".seconds")).exists():
        job = f"algorithm={algorithm} env=smax env_config.map={map_name} seed={seed} evaluation.episodes={EPISODES}"
        command = [sys.executable, "-m", "rl_service", "train", *job.split(), "evaluation.periodic_episodes=100"]
        with subprocess.Popen(
            [*command, "--out", run], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit(f"{run} failed: run `{shlex.join(command)}` to see why")
        timing.write_text(str(usage.ru_utime + usage.ru_stime))
    return json.loads((run / "result.json").read_text()) | {"seconds": float(timing.read_text())}


def main(
    algorithm: str = "pqn",
    maps: Annotated[list[str], typer.Option("--map", help="Give it once for each map.")] = [*get_args(Map)],  # noqa: B006, B008
    seed: Annotated[list[int], typer.Option(help="Give it once for each seed.")] = [801, 802, 803],  # noqa: B006
    out: Path = Path("runs/hard_maps"),
    cores: int = 2,
) -> None:
    with ThreadPoolExecutor(cores) as pool:
        runs = {name: [pool.submit(train, algorithm, name, own, out) for own in seed] for name in maps}
    print_row("Map", "Steps", "Wins by seed, %", "Median", "CPU-minutes", header=True)
    medians = []
    for name, futures in runs.items():
        results = [future.result() for future in futures]
        wins = [100 * result["evaluation"]["win_rate"] for result in results]
        medians.append(median(wins))
        steps, minutes = results[0]["env_steps"] / 1e6, median(result["seconds"] for result in results) / 60
        by_seed = ", ".join(f"{own:.1f}" for own in wins)
        print_row(f"`{name}`", f"{steps:.1f}M", by_seed, f"{medians[-1]:.1f}", f"{minutes:.1f}")
    print(f"\nInterquartile mean over the maps: {trim_mean(medians, 0.25):.1f}")


if __name__ == "__main__":
    typer.run(main)
