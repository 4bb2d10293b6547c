"""On a GPU, a CUDA graph does a tape's job."""

from collections.abc import Callable
from typing import Any

import torch

from rl_service.training.tape import Tape
from rl_service.training.tape.recording import Recorder


class CudaTape(Tape):
    """Captures the call after the recorded ones, since CUDA's libraries cannot start inside a capture."""

    _ready = False

    @property
    def lanes(self) -> int:
        return 1

    def _keep(self, recorder: Recorder) -> None:
        self._ready = True

    def _record(self, procedure: Callable[..., None], *arguments: Any) -> None:
        if not self._ready:
            super()._record(procedure, *arguments)
            return
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            procedure(*arguments)
        graph.replay()  # a capture runs nothing
        self.kernels = [graph.replay]
