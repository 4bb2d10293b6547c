"""One update: a method's phases, each stepped on its batch."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from operator import add
from statistics import fmean

from torch import Tensor

from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.errors import TrainingError
from rl_service.policies.method import Method, Record, Sampling
from rl_service.training.optimiser import PhaseOptimiser
from rl_service.training.precision import precision_of
from rl_service.training.tape import Tape
from rl_service.training.tape.lanes import in_lanes

Indices = dict[Sampling | None, Tensor]  # of each batch's rows; None is the batch that phases share
Batches = dict[Sampling | None, Trajectory]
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
        """Threads share each batch as several learners would, and their gradients are averaged."""
        lanes = min(self.tape.lanes, *(rows.shape[1] for rows in self.indices.values()))

        def share(lane: int) -> Batches:
            return {way: batch_at(rows.tensor_split(lanes, 1)[lane], way) for way, rows in self.indices.items()}

        shares = in_lanes(share, range(lanes))
        for optimiser in self.optimisers:
            phase, parts = optimiser.phase, in_lanes(partial(self._loss_and_gradient, optimiser), shares)
            loss, gradient = (reduce(add, each) * (1 / lanes) for each in zip(*parts, strict=True))
            self.broken[phase.name] = optimiser.step(loss, gradient)
            self.method.record(f"loss/{phase.name}", loss)
            self.method.record(f"gradient_norm/{phase.name}", optimiser.gradient_norm)
        self.records = self.method.take_records()

    def _loss_and_gradient(self, optimiser: PhaseOptimiser, batches: Batches) -> tuple[Tensor, Tensor]:
        with precision_of(self.method.settings, self.method.progress.device):
            loss = optimiser.phase.loss(batches.get(optimiser.phase.sampling) or batches[None])
        return loss.detach(), optimiser.gradient(loss)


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
