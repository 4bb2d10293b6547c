"""Trains every algorithm with its defaults on `spread`, and prints the table in docs/algorithms.md."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import typer
from tables import print_row

from rl_service.jobs.files import load_job
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import set_stage
from rl_service.policies import METHODS, method_class
from rl_service.training.evaluation import Evaluator
from rl_service.training.randomness import Purpose
from rl_service.training.scripts import RandomActor


def job_of(algorithm: str) -> list[str]:
    continuous = method_class(algorithm).action_kinds[0] == "continuous"
    return [f"algorithm={algorithm}", "env=spread", f"env_config.continuous={continuous}"]


def random_return(algorithm: str) -> float:
    stage = set_stage(Job.parse(load_job(job_of(algorithm))))
    actors = {team.name: RandomActor(team.spec, None) for team in stage.teams}
    return Evaluator(stage, 0)(actors, 1000, Purpose.TEST)["return_mean"]


def train(algorithm: str, seed: int, out: Path) -> dict:
    run = out / algorithm / f"seed_{seed}"
    if not (run / "result.json").exists():
        command = [sys.executable, "-m", "rl_service", "train", *job_of(algorithm), f"seed={seed}", "--out", str(run)]
        subprocess.run(command, check=True, capture_output=True)
    return json.loads((run / "result.json").read_text())


def main(
    algorithm: Annotated[list[str], typer.Option(help="Give it once for each algorithm.")] = [*METHODS],  # noqa: B006
    seed: Annotated[list[int], typer.Option(help="Give it once for each seed.")] = [301, 302],  # noqa: B006
    out: Path = Path("runs/learning"),
    cores: int = 2,
) -> None:
    with ThreadPoolExecutor(cores) as pool:
        runs = {name: [pool.submit(train, name, own, out) for own in seed] for name in algorithm}
    print_row("Algorithm", "Actions", "Steps", "Random play", "Return, by seed", header=True)
    for name, futures in runs.items():
        results = [future.result() for future in futures]
        returns = ", ".join(f"{result['evaluation']['return_mean']:.1f}" for result in results)
        steps = f"{round(results[0]['env_steps'], -4) // 1000}k"
        kind = method_class(name).action_kinds[0]
        print_row(f"`{name}`", kind, steps, f"{random_return(name):.1f}", returns)


if __name__ == "__main__":
    typer.run(main)
