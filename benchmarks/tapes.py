"""Times one update as plain torch, with its losses under `torch.compile`, and from a tape. It needs a C++ compiler.

python -m benchmarks.tapes
"""

from dataclasses import replace
from time import perf_counter, process_time

import torch

from benchmarks.tables import print_row
from rl_service import algorithm_classes

WORK = [("masac_lv", "box_pushing"), ("mrrc", "grid_predator_prey"), ("qmix", "smax"), ("mappo", "smax")]
SECONDS = 2


def timed(name: str, env: str, way: str) -> tuple[float, float]:
    """Milliseconds of learning for each update, and the seconds until the first rounds of them are done."""
    algorithm = algorithm_classes(name)[1]().job(env=env, resources={"tapes": way == "tape"}).build_algo()
    trainer = next(iter(algorithm.learner_group._learner.trainers.values()))
    if way == "compiled":
        torch.compiler.reset()
        for optimiser in trainer.optimisers:
            optimiser.phase = replace(optimiser.phase, loss=torch.compile(optimiser.phase.loss, dynamic=False))
    started = perf_counter()
    while trainer.updates < 40:
        algorithm.training_step()
    warm_up, fragment = perf_counter() - started, next(iter(algorithm.rounds.sample.fragments.values()))
    first, steps, started = trainer.updates, algorithm.env_steps, process_time()
    while process_time() - started < SECONDS:
        trainer.learn(fragment, steps := steps + algorithm.rounds.sample.env_steps)
    return 1000 * (process_time() - started) / (trainer.updates - first), warm_up


if __name__ == "__main__":
    print_row("Update", "Plain torch, ms", "Compiled, ms", "Tape, ms", "Compiling, s", header=True)
    for name, env in WORK:
        (plain, _), (compiled, wait), (tape, _) = (timed(name, env, way) for way in ("plain", "compiled", "tape"))
        print_row(f"`{name}`, {env}", f"{plain:.2f}", f"{compiled:.2f}", f"{tape:.2f}", f"{wait:.0f}")
