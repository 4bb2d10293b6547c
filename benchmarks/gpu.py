"""Times training with the learner on one CPU core and on a GPU.

python -m benchmarks.gpu
"""

from statistics import median
from time import perf_counter
from typing import Any

import torch
import typer

from benchmarks.tables import print_row
from rl_service import algorithm_classes

WIDE = {"actor_width": 512, "critic_width": 512}
WORK: list[tuple[str, str, dict[str, Any], dict[str, Any]]] = [
    ("masac_lv", "box_pushing", {}, {}),
    ("mrrc", "grid_predator_prey", {}, {}),
    ("mappo", "smax", {"map": "2s3z"}, {}),
    ("qmix", "smax", {"map": "2s3z"}, {}),
    ("qmix", "smax", {"map": "27m_vs_30m"}, {}),
    ("pqn", "smax", {"map": "2s3z"}, {}),
    ("pqn", "smax", {"map": "2s3z"}, {"num_envs": 4096}),
    ("masac_lv", "box_pushing", {}, WIDE | {"batch_size": 1024}),
    ("mappo", "smax", {"map": "2s3z"}, WIDE | {"num_envs": 1024}),
]


def steps_per_second(name: str, job: dict[str, Any], seconds: float) -> float:
    """The median of three spans, after the warm-up and two more rounds."""
    algorithm = algorithm_classes(name)[1]().job(**job).build_algo()
    while algorithm.env_steps < getattr(algorithm.plan.scored.settings, "warmup_steps", 0):
        algorithm.training_step()
    for _ in range(2):
        algorithm.training_step()
    rates = []
    for _ in range(3):
        first_step, started = algorithm.env_steps, perf_counter()
        while perf_counter() - started < seconds:  # a round ends by fetching the weights, and so waits for the GPU
            algorithm.training_step()
        rates.append((algorithm.env_steps - first_step) / (perf_counter() - started))
    algorithm.stop()
    return median(rates)


def main(seconds: float = 2) -> None:
    print_row("Algorithm", "Task", "Settings", "Steps/s, one core", torch.cuda.get_device_name(), "Ratio", header=True)
    for name, env, config, training in WORK:
        job = {"env": env, "env_config": config, "training": training}
        cpu, gpu = (steps_per_second(name, job | {"resources": {"gpus": gpus}}, seconds) for gpus in (0, 1))
        task, settings = " ".join([env, *config.values()]), ", ".join(f"{k} {v}" for k, v in training.items())
        print_row(f"`{name}`", task, settings or "default", f"{cpu:,.0f}", f"{gpu:,.0f}", f"{gpu / cpu:.1f}×")


if __name__ == "__main__":
    typer.run(main)
