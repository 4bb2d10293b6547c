"""Runs a procedure's tensor operations again without the procedure: what a CUDA graph does, for the CPU.

With networks this small, most of PyTorch's time goes to Python, autograd, views and allocation. A tape leaves only
the kernels, in their order and on fixed buffers, so a repeat gives what a fresh recording would, bit for bit.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from rl_service.training.tape.planning import plan
from rl_service.training.tape.recording import Recorder


class Tape:
    """The first call runs `procedure`; later calls repeat its operations.

    They read the tensors that it read, and overwrite those that it changed or left behind. So whatever varies
    between calls must be a tensor that is changed in place. A procedure that takes a value out of a tensor could
    branch on it, so it is simply run every time, as it is if not `enabled`.
    """

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.kernels: list[Callable[[], Any]] = []

    @np.errstate(all="ignore")  # like torch's kernels, NumPy's are to overflow in silence
    def __call__(self, procedure: Callable[..., None], *arguments: Any) -> None:
        if self.kernels:
            with torch._C._InferenceMode(True):  # the public wrapper costs as much as four kernels
                for kernel in self.kernels:
                    kernel()
        elif self.enabled:
            self._record(procedure, *arguments)
        else:
            procedure(*arguments)

    def _record(self, procedure: Callable[..., None], *arguments: Any) -> None:
        with Recorder() as recorder:
            procedure(*arguments)
        self.enabled = recorder.repeatable
        if self.enabled:
            self.kernels = plan(recorder.calls, recorder.lasting())
