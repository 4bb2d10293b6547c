"""How cost grows, for every algorithm on `spread` with its defaults. Each command prints a Markdown table."""

import os
import resource
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time
from typing import Any

import typer
from rates import build, learning, steps_per_second
from tables import print_row

from rl_service.jobs.files import to_yaml
from rl_service.policies import METHODS, method_class

app = typer.Typer(help=__doc__, add_completion=False)


def spread_job(algorithm: str, agents: int = 3, outside: bool = False) -> dict[str, Any]:
    continuous = method_class(algorithm).action_kinds[0] == "continuous"
    if outside:
        return {"env": "mpe/simple_spread_v4", "env_config": {"N": agents, "continuous_actions": continuous}}
    return {"env": "spread", "env_config": {"agents": agents, "continuous": continuous}}


def command_cost(verb: str, job: dict[str, Any]) -> tuple[float, float]:
    """Seconds, and the peak megabytes of the command's own process."""
    with TemporaryDirectory() as scratch:
        Path(scratch, "job.yaml").write_text(to_yaml(job))
        began = perf_counter()
        command = subprocess.Popen(
            [sys.executable, "-m", "rl_service", verb, "job.yaml"], cwd=scratch, stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(command.pid, 0)
        if status:
            sys.exit(f"Failed: {job}")
        return perf_counter() - began, usage.ru_maxrss * 1024 / 1e6


@app.command()
def teams(only: list[str] | None = None, seconds: float = 1.5) -> None:
    """Training steps a second, by team size, and on mpe2's own spread."""
    sizes = (2, 10, 50, 200)
    jobs = {  # first, so that a wrong name costs no wait
        name: [*(spread_job(name, size) for size in sizes), spread_job(name, outside=True)] for name in only or METHODS
    }
    print_row("Algorithm", *(f"{size} agents" for size in sizes), "mpe2, 3 agents", header=True)
    for name, own in jobs.items():
        print_row(f"`{name}`", *(f"{steps_per_second(learning(name, **job), seconds):,.0f}" for job in own))


@app.command()
def crowd(algorithm: str, agents: int = 100, steps: int = 100_000, seed: int = 901) -> None:
    """A whole default run of a large team, with its evaluations."""
    began = process_time()
    built = build(algorithm, **spread_job(algorithm, agents), steps=steps, seed=seed)
    while not built.train()["done"]:
        pass
    speed, scores = built.env_steps / (process_time() - began), built.evaluate(test=True)
    built.stop()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    returns = f"{scores['return_mean']:.0f}", f"{scores['random_return_mean']:.0f} at random"
    print_row(f"`{algorithm}`", str(agents), f"{speed:,.0f} steps/s", f"{peak:.1f} GB", *returns)


@app.command()
def cores(seconds: float = 2) -> None:
    """Training steps a second by the clock, with `resources.threads` at 1 and at 2. Nothing else may run."""
    smax = {"env": "smax", "env_config": {"map": "5m_vs_6m"}}
    jobs = [
        ("masac_lv", "on box-pushing", {"env": "box_pushing"}),
        ("mrrc", "on the grid", {"env": "grid_predator_prey"}),
        *((name, "on SMAX 5m_vs_6m", smax) for name in ("pqn", "qmix", "mappo", "mrrc")),
        ("mrrc", "with 100 agents", spread_job("mrrc", 100)),
        ("masac", "with widths of 256", spread_job("masac") | {"training": {"actor_width": 256, "critic_width": 256}}),
    ]
    print_row("Run", "One thread", "Two", header=True)
    for name, title, job in jobs:
        builds = (learning(name, **job, resources={"threads": threads}) for threads in (1, 2))
        print_row(f"`{name}` {title}", *(f"{steps_per_second(built, seconds, perf_counter):,.0f}" for built in builds))


@app.command()
def interfaces(steps: int = 50_000) -> None:
    """Seconds for the same runs in this process, as commands, and as one sweep."""
    jobs = {name: spread_job(name) | {"steps": steps} for name in METHODS}
    totals = [0.0, 0.0]
    print_row("Algorithm", "Python", "`train`", "`sweep`", header=True)
    for name, job in jobs.items():
        began, built = perf_counter(), build(name, **job)
        while not built.train()["done"]:
            pass
        built.evaluate(test=True)
        built.stop()
        seconds = [perf_counter() - began, command_cost("train", job | {"algorithm": name})[0]]
        totals = [total + own for total, own in zip(totals, seconds, strict=True)]
        print_row(f"`{name}`", *(f"{own:.1f}" for own in seconds), "")
    swept, _ = command_cost("sweep", {"grid": {"algorithm": list(jobs)}, "per_algorithm": jobs})
    print_row("All", *(f"{total:.0f}" for total in (*totals, swept)))


@app.command()
def tenfold(algorithm: str = "qmix", steps: int = 200_000) -> None:
    """Ten times the steps, the replay and the seeds."""
    job = spread_job(algorithm) | {"algorithm": algorithm, "steps": steps, "training": {"replay_size": steps}}
    longer, short = job | {"steps": 10 * steps}, job | {"steps": steps // 10}
    cases = {
        f"{steps:,} steps, all kept in replay": ("train", job),
        "10× the steps": ("train", longer),
        "10× the steps and the replay": ("train", longer | {"training": {"replay_size": 10 * steps}}),
        f"A sweep of 5 seeds × {steps // 10:,} steps": ("sweep", short | {"seeds": 5}),
        "10× the seeds": ("sweep", short | {"seeds": 50}),
    }
    print_row("Job", "Seconds", "Peak MB", header=True)
    for title, case in cases.items():
        print_row(title, *(f"{figure:,.0f}" for figure in command_cost(*case)))


if __name__ == "__main__":
    app()
