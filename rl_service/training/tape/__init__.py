"""Runs a procedure's tensor operations again without the procedure: what a CUDA graph does, for the CPU.

With networks this small, most of PyTorch's time goes to Python, autograd, views and allocation. A tape leaves only
the kernels, in their order and on fixed buffers, and for built-in classes runs most of them in compiled code.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from rl_service.training.tape.lanes import threads
from rl_service.training.tape.planning import plan
from rl_service.training.tape.proof import Proof, is_proved_by_tests
from rl_service.training.tape.recording import Recorder


class Tape:
    """The first calls run `procedure`, which is `owner`'s work; later calls repeat its operations.

    They read the tensors that it read, and overwrite those that it changed or left behind. So whatever varies
    between calls must be a tensor that is changed in place. Where that is not proved, `procedure` runs every time.
    """

    def __init__(self, owner: nn.Module, enabled: bool = True) -> None:
        self.proof = None if is_proved_by_tests(owner) else Proof(owner)
        self.enabled = enabled and (not self.proof or vars(type(owner)).get("repeatable", False))
        self.kernels: list[Callable[[], Any]] = []

    @property
    def lanes(self) -> int:
        """How many it can run side by side."""
        return threads() if self.enabled and not self.proof else 1

    def __call__(self, procedure: Callable[..., None], *arguments: Any) -> None:
        if self.kernels and self.proof and not self.proof.still_holds():
            self.enabled, self.kernels = False, []
        if self.kernels:
            self._repeat()
        elif self.enabled:
            self._record(procedure, *arguments)
        else:
            procedure(*arguments)

    def _repeat(self) -> None:
        with torch._C._InferenceMode(True):  # the public wrapper costs as much as four kernels
            for kernel in self.kernels:
                kernel()

    def _record(self, procedure: Callable[..., None], *arguments: Any) -> None:
        with self.proof.recording() if self.proof else Recorder() as recorder:
            procedure(*arguments)
        self.enabled = recorder.repeatable
        if self.enabled and (not self.proof or self.proof.is_steady):
            self._keep(recorder)

    def _keep(self, recorder: Recorder) -> None:
        self.kernels = self.proof.tried_kernels() if self.proof else plan(recorder, native=True)
        self.enabled = bool(self.kernels)
        if not self.proof:  # these kernels round differently, and a resumed run must not tell which call was recorded
            recorder.undo()
            self._repeat()
