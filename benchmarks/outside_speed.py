"""Training on outside environments, beside their bare speed on all cores and beside BenchMARL. Use an idle machine.

pip install -e '.[outside]' && python benchmarks/outside_speed.py [--only NAME ...] [--peer FOLDER]
"""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import psutil
import typer
from speed import HERE, PEERS, python_with
from tables import print_row

from rl_service import algorithm_classes
from rl_service.envs.outside.lookup import find_factory

ENVIRONMENTS = {
    "spread": "mpe/simple_spread-v4",
    "multiwalker": "sisl/multiwalker-v10",
    "zombies": "butterfly/knights_archers_zombies-v11",
    "pursuit": "sisl/pursuit-v6",
    "pistonball": "butterfly/pistonball-v6",
    "battle": "magent2.environments:battle_v4",
}
WITH_PEER = ("spread", "multiwalker", "pursuit", "pistonball")
PEER_NEEDS = [*PEERS["benchmarl"][1], "mpe2==1.2.0", "pettingzoo[butterfly,sisl]==1.28.0"]
SECONDS = 10


def bare_rate(name: str) -> float:
    """One copy's, with actions that were drawn beforehand."""
    env, steps = find_factory(name, [])(), 0
    env.reset(seed=0)
    drawn = cycle([{agent: env.action_space(agent).sample() for agent in env.possible_agents} for _ in range(97)])
    started = time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS / 2:
        actions, steps = next(drawn), steps + 1
        env.step({agent: actions[agent] for agent in env.agents})
        if not env.agents:
            env.reset()
    return steps / seconds


def waiting(**config: Any) -> Any:
    """mpe2's spread, with a wait of 50 ms in each step."""
    env = find_factory(ENVIRONMENTS["spread"], [])(**config)
    step = env.step
    env.step = lambda actions: time.sleep(0.05) or step(actions)
    return env


def train(job: dict[str, Any]) -> dict[str, Any]:
    """MAPPO with defaults, after its first round. Memory is all its processes' proportional share, between rounds."""
    algorithm = algorithm_classes("mappo")[1]().job(**job).build_algo()
    algorithm.training_step()
    first, started = algorithm.env_steps, time.perf_counter()
    while (seconds := time.perf_counter() - started) < SECONDS:
        algorithm.training_step()
    memory = sum(own.memory_full_info().pss for own in [psutil.Process(), *psutil.Process().children()])
    algorithm.stop()
    rate = (algorithm.env_steps - first) / seconds
    return {"rate": rate, "memory": memory, "settings": algorithm.plan.record["training"]}


def apart(function: Any, *calls: Any) -> list[Any]:
    with ProcessPoolExecutor(len(calls)) as pool:
        return list(pool.map(function, calls))


def peer_rate(python: Path, name: str, settings: dict[str, Any]) -> str:
    with TemporaryDirectory() as scratch:  # it leaves logs at home, and where it runs
        command = [python, "-P", HERE / "peers" / "benchmarl_outside.py", name, json.dumps(settings)]
        done = subprocess.run(command, cwd=scratch, env=os.environ | {"HOME": scratch}, capture_output=True, text=True)
    print(done.stderr[-1500:] * bool(done.returncode), end="", file=sys.stderr)
    return "failed" if done.returncode else f"{float(done.stdout.partition('rate ')[2].split()[0]):,.1f}"


def main(
    only: list[str] = [*ENVIRONMENTS, "waiting"],  # noqa: B006
    peer: Annotated[Path | None, typer.Option(help="Where to keep BenchMARL's virtual environment.")] = None,
) -> None:
    python = peer and python_with(PEER_NEEDS, peer)
    heads = "Bare, all cores, steps/s", "Training, steps/s", "Share of bare", "GB", "BenchMARL, steps/s"
    print_row("Environment", *heads, header=True)
    for label in (label for label in only if label in ENVIRONMENTS):
        name = ENVIRONMENTS[label]
        bare, (ours,) = sum(apart(bare_rate, *[name] * os.process_cpu_count())), apart(train, {"env": name})
        theirs = peer_rate(python, name, ours["settings"]) if python and label in WITH_PEER else ""
        cells = f"{bare:,.0f}", f"{ours['rate']:,.0f}", f"{ours['rate'] / bare:.0%}", f"{ours['memory'] / 1e9:.1f}"
        print_row(f"`{name}`", *cells, theirs)
    if "waiting" in only:
        one, many = (apart(train, {"env": waiting, "training": {"num_envs": n}})[0]["rate"] for n in (1, 16))
        print(
            f"\nWith a wait of 50 ms: {one:.1f} steps a second with one copy, and {many:.0f} with 16: {many / one:.1f}×"
        )


if __name__ == "__main__":
    typer.run(main)
