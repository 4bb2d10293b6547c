"""Our side of speed.py."""

from collections import Counter
from dataclasses import replace
from math import prod
from time import process_time
from timeit import repeat
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from timing import Meter, time_steps
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import Stepping, Training

from rl_service import algorithm_classes
from rl_service.envs import EnvMaker
from rl_service.training.tape.lowering import LOWERINGS

Shape = tuple[int, int, int, int]  # matrices, rows, inner size, columns


def time_stepping(work: Stepping) -> dict[str, float]:
    env = EnvMaker(work.env, work.env_config)(work.copies, 0)

    def step(actions: np.ndarray) -> tuple[np.ndarray, int]:
        out = env.step(actions)
        return out.action_mask, np.count_nonzero(out.elapsed)  # a restart takes time, but is no step

    return time_steps(work, env.reset().action_mask, step)


def build(work: Training) -> Any:
    return (
        algorithm_classes(work.algorithm)[1]()
        .job(**work.job, training=work.settings, steps=10**9, resources={"env_processes": 0})
        .build_algo()
    )


def time_training(work: Training, extra: dict[str, Any]) -> dict[str, float]:
    work = replace(work, settings=work.settings | extra)
    algorithm, meter = build(work), Meter(work)
    learner = algorithm.learner_group._learner
    learner.learn = meter.part()(learner.learn)
    while meter.running(algorithm.env_steps):
        algorithm.training_step()
    algorithm.stop()
    return meter.training_figures() | matmul_limit(work)


@patch.dict(LOWERINGS, clear=True)  # or the products would go uncounted
def matmul_limit(work: Training) -> dict[str, float]:
    """The steps a second if nothing but the matrix products took time, all at the rate of the heaviest one."""
    algorithm = build(work)
    while algorithm.env_steps < work.warm_steps:
        algorithm.training_step()
    first_step = algorithm.env_steps
    with Matmuls() as matmuls:
        while algorithm.env_steps - first_step < 8 * work.steps_per_update:
            algorithm.training_step()
    algorithm.stop()
    [(heaviest, _)] = matmuls.flops.most_common(1)
    rate = matmul_rate(heaviest)
    return {"rate": rate, "limit": rate * (algorithm.env_steps - first_step) / matmuls.flops.total()}


class Matmuls(TorchDispatchMode):
    """The floating-point operations of the matrix products that torch runs, by shape."""

    def __init__(self) -> None:
        super().__init__()
        self.flops: Counter[Shape] = Counter()

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.overloadpacket.__name__ in ("mm", "bmm"):
            left, right = args
            shape = (prod(left.shape[:-2]), *left.shape[-2:], right.shape[-1])
            self.flops[shape] += 2 * prod(shape)
        return op(*args, **kwargs or {})


def matmul_rate(shape: Shape) -> float:
    """This core's best float32 operations a second on a product of this shape."""
    matrices, rows, inner, columns = shape
    left, right = torch.randn(matrices, rows, inner).numpy(), torch.randn(matrices, inner, columns).numpy()
    out, calls = left @ right, 1 + 10**9 // prod(shape)
    seconds = min(repeat(lambda: np.matmul(left, right, out), timer=process_time, number=calls, repeat=20))
    return 2 * prod(shape) * calls / seconds
