"""Which updates are due, and on which rows: from replay, or from the latest rollout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.method import Method, Sampling
from rl_service.training.optimiser import PhaseOptimiser, Share
from rl_service.training.replay import Replay
from rl_service.training.tape import Tape
from rl_service.training.update import Diagnostics, Indices

Due = Iterator[tuple[Sequence[PhaseOptimiser], Indices]]


@dataclass
class Batches:
    method: Method
    optimisers: Sequence[PhaseOptimiser]
    share: Share
    standardised: Callable[[Trajectory], Trajectory]
    tape: Tape  # for the method's work between updates


@dataclass
class ReplayBatches(Batches):
    replay: Replay

    def due(self, fragment: Trajectory, env_steps: int, updates: int) -> Due:
        s = self.method.settings
        self.replay.add(fragment)
        for update in range(updates, int((env_steps - s.warmup_steps) // s.steps_per_update)):
            due = [optimiser for optimiser in self.optimisers if update % optimiser.phase.every == 0]
            wanted = dict.fromkeys([None, *(optimiser.phase.sampling for optimiser in due)])
            indices = {way: rows for way in wanted if (rows := self.replay.draw(self._part_of(way))) is not None}
            if None not in indices:
                return
            yield [optimiser for optimiser in due if optimiser.phase.sampling in indices], indices
            if (update + 1) % s.target_every == 0:
                self.tape(self.method.move_targets)

    def at(self, indices: Tensor, sampling: Sampling | None) -> Trajectory:
        """Replay keeps the environment's own values, so old rows get today's statistics."""
        return self.standardised(self.replay.batch(indices, self._part_of(sampling)))

    def _part_of(self, sampling: Sampling | None) -> Sampling:
        """This learner's."""
        whole, learners = sampling or self.method.settings.sampling, self.share.learners
        return replace(whole, batch_size=-(-whole.batch_size // learners)) if learners > 1 else whole


@dataclass
class RolloutBatches(Batches):
    diagnostics: Diagnostics
    seed: int  # the same on every learner
    rollout: Trajectory | None = None
    rows: Trajectory | None = None  # what the method prepared from it

    def due(self, fragment: Trajectory, env_steps: int, updates: int) -> Due:
        s, copies = self.method.settings, fragment.valid.shape[1]
        self.rollout = _overwritten(self.rollout, self.standardised(fragment))
        self.tape(self._prepare, self.rollout)
        self.diagnostics.add(self._records)
        assert self.rows
        windows = torch.arange(self.rows.valid.numel()).view(-1, s.window, copies).transpose(0, 1).flatten(1)
        part = windows[:, self.share.rank :: self.share.learners]
        for names in self.method.passes(self.rows, np.random.default_rng([self.seed, updates])):
            due = [optimiser for optimiser in self.optimisers if optimiser.phase.name in names]
            for _ in range(s.epochs):
                for indices in part.index_select(1, torch.randperm(part.shape[1])).tensor_split(s.minibatches, 1):
                    yield due, {None: indices}

    def at(self, indices: Tensor, sampling: Sampling | None) -> Trajectory:
        assert self.rows
        return self.rows.take(indices)

    @torch.no_grad()
    def _prepare(self, rollout: Trajectory) -> None:
        rows = self.method.prepare(replace(rollout))  # without the views and values that it has cached
        self._records = self.method.take_records()
        self.rows = _overwritten(self.rows, rows)


def _overwritten(kept: Trajectory | None, rows: Trajectory) -> Trajectory:
    """A copy of `rows`, in the memory of `kept` if there is one: tapes go on reading it."""
    if not kept:
        return rows.map(lambda values, _: values.clone(memory_format=torch.contiguous_format))
    for (_, old, _), (_, new, _) in zip(kept.items(), rows.items(), strict=True):
        old.copy_(new)
    return kept
