"""Time default runs from launch until they first reach a result, and print a Markdown table beside the peers' times.

Runs go one at a time on one core, which should have no other work. Needs Linux and the `dev` extra.
"""

import argparse
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from math import inf
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from tables import print_row
from workloads import BY_HAND

from rl_service.runs.metrics import read_rows


@dataclass(frozen=True)
class Race:
    job: str
    figure: str  # the column of metrics.csv that is like the peer's figure


RACES = {
    "smax": Race("algorithm=mappo env=smax", "training/win_rate"),
    "foraging": Race(
        "algorithm=qmix env=lbforaging:Foraging-2s-8x8-2p-2f-coop-v3 episode_limit=50 team_reward=sum "
        "evaluation.episodes=100",
        "evaluation/return_mean",
    ),
    "spread": Race(
        "algorithm=masac env=mpe/simple_spread_v4 env_config.continuous_actions=true evaluation.episodes=200 "
        "evaluation.every=50_000",
        "evaluation/return_mean",
    ),
    "predator_prey": Race(
        "algorithm=masac_lv env=predator_prey env_config.scenario=2 training.optimism=0.9", "evaluation/captures"
    ),
}


def seconds_to(goal: float, race: Race, seed: int) -> float:
    with TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "rl_service", "train", *race.job.split(), f"seed={seed}", "--out", "run"]
        with subprocess.Popen(command, cwd=scratch, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as run:
            while True:
                status, rows = run.poll(), read_rows(Path(scratch, "run", "metrics.csv"))
                if reached := [row for row in rows if row.get(race.figure, -inf) >= goal]:
                    run.kill()
                    return reached[0]["wall_seconds"]
                if status is not None:
                    return sys.exit(run.stderr.read().decode()) if status else inf
                time.sleep(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RACES, default=list(RACES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[301, 302, 303])
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print_row("Race", "Goal", "Our seconds, by seed", "Peer's", "Ratio to our median", header=True)
    for name in options.only:
        peer = BY_HAND["time_to_result"][name]
        ours = [seconds_to(peer["goal"], RACES[name], seed) for seed in options.seeds]
        cells = [name, peer["goal"], ", ".join(f"{own:.0f}" for own in ours), f"{peer['peer']}: {peer['seconds']:,}"]
        print_row(*cells, f"{peer['seconds'] / median(ours):.1f}×")


if __name__ == "__main__":
    main()
