"""On a GPU, a CUDA graph does a tape's job."""

from collections.abc import Callable
from typing import Any

import torch

from rl_service.training.tape import Tape
from rl_service.training.tape.recording import Recorder


class CudaTape(Tape):
    """The first call lets CUDA's libraries start, which they cannot do inside a capture. The second is captured."""

    _started = False

    def _record(self, procedure: Callable[..., None], *arguments: Any) -> None:
        if not self._started:
            with Recorder() as recorder:
                procedure(*arguments)
            self.enabled, self._started = recorder.repeatable, True
            return
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            procedure(*arguments)
        graph.replay()  # a capture runs nothing
        self.kernels = [graph.replay]
