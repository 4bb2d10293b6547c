"""The figures of docs/warm_starts.md, and of the one-line search in docs/sweeps.md.

python -m benchmarks.building_on curriculum | larger-team | larger-army | search
"""

import json
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from benchmarks.suite.tasks import TASKS
from benchmarks.tables import print_row
from rl_service.cli.train import train_command
from rl_service.jobs.files import to_yaml
from rl_service.runs.directory import read_result
from rl_service.runs.evaluate import open_run
from rl_service.runs.metrics import read_rows

OUT = Path("runs/building_on")
Seeds = Annotated[list[int], typer.Option("--seed", help="Give it once for each seed.")]
SEEDS = [801, 802, 803]

app = typer.Typer(add_completion=False)


def train(name: str, job: str) -> Path:
    """A finished run is not made again."""
    with redirect_stdout(StringIO()), redirect_stderr(StringIO()):
        train_command([*job.split(), "resources.env_processes=0"], str(OUT / name), False)
    return OUT / name


def returns(runs: list[Path]) -> str:
    return ", ".join(f"{read_result(run / 'result.json')['evaluation']['return_mean']:.3g}" for run in runs)


@app.command()
def curriculum(env: str = "benchmarks.streak:Streak", steps: int = 20_000, seeds: Seeds = SEEDS) -> None:
    """A streak of 10, after `steps` at a streak of 1, and from nothing in the same steps in all."""
    print_row("Algorithm", "Warm", "From nothing", header=True)
    for algorithm in ["mrrc", "qmix", "mappo", "masac_lv"]:
        warm, cold = [], []
        task = "benchmarks.streak:Streak env_config.continuous=true" if algorithm == "masac_lv" else env
        for seed in seeds:
            job, name = f"algorithm={algorithm} env={task} seed={seed}", f"{task.split()[0]}/{algorithm}/{seed}"
            easy = train(f"{name}/easy", f"{job} steps={steps}")
            warm.append(train(f"{name}/warm", f"{job} steps={steps} env_config.streak=10 init_from={easy}"))
            cold.append(train(f"{name}/cold", f"{job} steps={2 * steps} env_config.streak=10"))
        print_row(f"`{algorithm}`", returns(warm), returns(cold))


@app.command()
def larger_team(algorithm: str = "mappo", seeds: Seeds = SEEDS) -> None:
    """`spread` with 8 agents, by a policy that was trained with 4."""
    print_row("Seed", "Random", "Trained with 4", "Trained with 8", "Share of the gain", header=True)
    for seed in seeds:
        job = f"algorithm={algorithm} env=spread training.encoder=entities seed={seed}"
        few, many = (train(f"spread/{algorithm}/{seed}/{n}", f"{job} env_config.agents={n}") for n in (4, 8))
        moved, native = (open_run(run, {"env_config": {"agents": 8}}).evaluate() for run in (few, many))
        floor, ours, best = native["random_return_mean"], moved["return_mean"], native["return_mean"]
        print_row(str(seed), f"{floor:.1f}", f"{ours:.1f}", f"{best:.1f}", f"{(ours - floor) / (best - floor):.0%}")


@app.command()
def larger_army(source: Path, cold: Path, seed: int = 801, steps: int = 500_000) -> None:
    """Steps and seconds to 90% on 10m_vs_11m. SOURCE and COLD are hard_maps.py's runs on 5m_vs_6m and on that map."""
    job = f"algorithm=pqn env=smax env_config.map=10m_vs_11m seed={seed} evaluation.every=250_000"
    warm = train(f"smax/{seed}", f"{job} steps={steps} training.schedule_steps=2_500_000 init_from={source}")
    for name, run in {"Warm": warm, "From nothing": cold}.items():
        rows = [row for row in read_rows(run / "metrics.csv") if row.get("evaluation/win_rate") is not None]
        print(
            name,
            *("{env_steps:,.0f}: {evaluation/win_rate:.0%} at {wall_seconds:.0f} s;".format(**r) for r in rows),
        )


@app.command()
def search(algorithm: str, task: str, steps: int, trials: int = 20) -> None:
    """The one-line search on a task of the suite."""
    job = TASKS[task].job() | {"algorithm": algorithm, "steps": steps, "seed": SEEDS[0]}
    (out := OUT / "search" / f"{algorithm}-{task}").mkdir(parents=True, exist_ok=True)
    (path := out.with_suffix(".yaml")).write_text(to_yaml(job | {"search": {"trials": trials}}))
    subprocess.run([sys.executable, "-m", "rl_service", "sweep", path, "--out", out], check=True)
    scores: dict[str, list[float]] = {}
    for trial in json.loads((out / "sweep.json").read_text())["trials"]:
        if trial["role"] == "confirmation":
            result = read_result(out / trial["path"] / "result.json")
            scores.setdefault(trial["label"], []).append(TASKS[task].score(result["evaluation"]["return_mean"]))
    for label, own in scores.items():
        print_row(label, ", ".join(f"{score:.2f}" for score in own), f"{fmean(own):.2f}")


if __name__ == "__main__":
    app()
