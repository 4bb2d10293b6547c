"""One update: a method's phases, each stepped on its batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean

from torch import Tensor

from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.errors import TrainingError
from rl_service.policies.method import Method, Record, Sampling
from rl_service.training.optimiser import PhaseOptimiser
from rl_service.training.tape import Tape

Indices = dict[Sampling | None, Tensor]  # of each batch's rows; None is the batch that phases share
BatchAt = Callable[[Tensor, Sampling | None], Trajectory]


class Update:
    """If its `tape` is enabled, its batches must keep their shapes from call to call."""

    def __init__(self, method: Method, optimisers: Sequence[PhaseOptimiser], tape: Tape) -> None:
        self.method, self.optimisers, self.tape = method, optimisers, tape
        self.indices: Indices = {}
        self.broken: dict[str, Tensor] = {}  # by phase

    def __call__(self, indices: Indices, batch_at: BatchAt) -> dict[str, Record]:
        """Returns what the losses recorded, which the next call may overwrite."""
        for sampling, rows in indices.items():
            if sampling in self.indices and self.indices[sampling].shape == rows.shape:
                self.indices[sampling].copy_(rows)
            else:
                self.indices[sampling] = rows.to(self.method.progress.device, copy=True)
        self.tape(self._step_phases, batch_at)
        for name, broken in self.broken.items():
            if broken:
                raise TrainingError(f"the {name} loss or its gradient is not finite")
        return self.records

    def _step_phases(self, batch_at: BatchAt) -> None:
        batches = {sampling: batch_at(rows, sampling) for sampling, rows in self.indices.items()}
        for optimiser in self.optimisers:
            phase = optimiser.phase
            loss = phase.loss(batches.get(phase.sampling) or batches[None])
            self.broken[phase.name] = optimiser.step(loss)
            self.method.record(f"loss/{phase.name}", loss)
            self.method.record(f"gradient_norm/{phase.name}", optimiser.gradient_norm)
        self.records = self.method.take_records()


class Diagnostics:
    """The means of what a method records, between two reports."""

    def __init__(self) -> None:
        self.means: dict[str, list[float]] = defaultdict(list)

    def lacks(self, records: Mapping[str, Record]) -> bool:
        return not records.keys() <= self.means.keys()

    def add(self, records: Mapping[str, Record]) -> None:
        for name, record in records.items():
            self.means[name].append(record.mean())

    def take(self) -> dict[str, float]:
        means, self.means = self.means, defaultdict(list)
        return {name: fmean(values) for name, values in means.items()}
