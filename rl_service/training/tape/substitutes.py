"""NumPy's kernels, where they beat torch's. On AMD's processors torch's leave AVX-512 unused, and take twice as long.

They round differently, so the run that is recorded uses them too, and users' classes never do.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

aten = torch.ops.aten


def use_threads(count: int) -> None:
    torch.set_num_threads(count)
    threadpool_limits(1, "blas")  # NumPy's threads would fight torch's for the cores


def _product(left: Tensor, right: Tensor, out: Tensor) -> Callable[[], Any]:
    if left.shape[-1] == 1:  # an outer product, at which BLAS is slow
        return partial(torch.mul, left, right, out=out)
    if torch.get_num_threads() > 1:
        return partial(torch.bmm, left, right, out=out)
    return partial(np.matmul, left.numpy(), right.numpy(), out.numpy())


def _tanh(values: Tensor, out: Tensor) -> Callable[[], Any]:
    return partial(np.tanh, values.numpy(), out.numpy())


SUBSTITUTES: dict[Any, Callable[..., Callable[[], Any]]] = {aten.bmm.default: _product, aten.tanh.default: _tanh}
