"""Searches for an algorithm's default with `rl-service sweep`, scoring each setting over tasks and seeds.

python -m benchmarks.suite.tune ALGORITHM
"""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import typer

from benchmarks.suite.tasks import TASKS
from rl_service.jobs.files import read_job, to_yaml

SPACES = read_job(Path(__file__).with_name("spaces.yaml"))
TUNING = {name: task for name, task in TASKS.items() if not task.held_out}
# The same task on our own simulator, which leaves a search's time to the learner.
QUICK_SPREAD = {"env": "benchmarks.suite.environments:quick_spread", "env_config": {}}
TUNING["quick_spread"] = replace(TASKS["spread"], keys=QUICK_SPREAD)


def main(algorithm: str, seeds: int = 2, out: Path = Path("runs/tuning")) -> None:
    own = SPACES[algorithm]
    tasks = [
        TUNING[name].job() | {"steps": steps, "score": [TUNING[name].random, TUNING[name].best]}
        for name, steps in own["steps"].items()
    ]
    job = {
        "algorithm": algorithm,
        "seeds": 1,
        "evaluation": {"every": 10**9},  # only the final policy is scored
        "search": {"trials": own["trials"], "seeds": seeds, "tasks": tasks, "space": {"training": own["space"]}},
    }
    out.mkdir(parents=True, exist_ok=True)
    (path := out / f"{algorithm}.yaml").write_text(to_yaml(job))
    subprocess.run([sys.executable, "-m", "rl_service", "sweep", path, "--out", out / algorithm], check=True)


if __name__ == "__main__":
    typer.run(main)
