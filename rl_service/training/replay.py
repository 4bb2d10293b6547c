"""Replay: one preallocated ring of rows, with a column for each copy of the environment."""

from typing import Any, TypedDict

import numpy as np
import torch
from torch import Tensor

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.settings import Sampling
from rl_service.training.randomness import CPU
from rl_service.training.weights import Arrays

COMPACT_FIELDS = ("observation", "state")
MOST_PARTS, SMALLEST_PART_BYTES = 64, 2**23  # each is a file, and an upload


class Part(TypedDict):
    """A stretch of a team's ring, which checkpoints save as one."""

    team: str
    first: int
    end: int
    version: int | None  # it changes whenever the rows do; None while they are being added to


def stored_type(name: str, values: Tensor, compact: bool) -> torch.dtype:
    return torch.float16 if compact and name in COMPACT_FIELDS else values.dtype


def bytes_per_step(example: Trajectory, compact: bool) -> int:
    total = sum(values.numel() * stored_type(name, values, compact).itemsize for name, values, _ in example.items())
    return total // example.valid.numel()


def _rounded_up(steps: int) -> int:
    """To 2, 3, 4, 6, 8, 12, ...: batches that come in few lengths need few tapes."""
    unit = 1 << max(steps.bit_length() - 2, 0)
    return -(-steps // unit) * unit


class Replay:
    """Returns windows of consecutive rows. A transition is a window of one step."""

    def __init__(self, example: Trajectory, steps: int, copies: int, compact: bool, device: torch.device = CPU) -> None:
        self.capacity, self.copies, self.compact = -(-steps // copies), copies, compact
        self.written = 0  # rows ever added; row r lies at r % capacity

        def allocate(name: str, values: Tensor, time: int) -> Tensor:
            shape = (*values.shape[:time], self.capacity, copies, *values.shape[time + 2 :])
            # A CPU's memory is taken only as it fills.
            return torch.empty(shape, dtype=stored_type(name, values, compact), device=device)

        self.ring = Trajectory.from_items({item[0]: allocate(*item) for item in example.items()})

    @property
    def filled(self) -> int:
        return min(self.written, self.capacity)

    def add(self, fragment: Trajectory) -> None:
        """Store a fragment's steps. Its last row comes again, acted on, as the first of the next."""
        # A runner that was replaced or resumed opens new episodes, so the step before has no successor.
        self.ring.valid[(self.written - 1) % self.capacity] &= ~fragment.starts[0]
        source, steps, done = {name: values for name, values, _ in fragment.items()}, len(fragment.valid) - 1, 0
        while done < steps:
            at = self.written % self.capacity
            count = min(steps - done, self.capacity - at)
            for name, ring, time in self.ring.items():
                ring.narrow(time, at, count).copy_(source[name].narrow(time, done, count))
            self.written, done = self.written + count, done + count

    def draw(self, sampling: Sampling) -> Tensor | None:
        """The indices of a random batch, for `batch`; None until there is something to sample."""
        drawn = self._episodes(sampling.batch_size) if sampling.whole_episodes else self._windows(sampling)
        return None if drawn is None else torch.from_numpy(drawn[0] % self.capacity * self.copies + drawn[1])

    def batch(self, indices: Tensor, sampling: Sampling) -> Trajectory:
        batch = self.ring.take(indices)
        if sampling.burn_in and not sampling.whole_episodes:
            batch.valid[: sampling.burn_in] = False
        if self.compact:
            batch.observation, batch.state = batch.observation.float(), batch.state.float()
        return batch

    def _windows(self, sampling: Sampling) -> tuple[np.ndarray, np.ndarray] | None:
        steps = sampling.burn_in + sampling.window
        choices = self.filled - steps
        if sampling.newest_steps:
            choices = min(choices, -(-sampling.newest_steps // self.copies))
        if choices < 1:
            return None
        age, copy = np.divmod(torch.randint(choices * self.copies, (sampling.batch_size,)).numpy(), self.copies)
        return np.arange(self.written - 1 - steps, self.written)[:, None] - age, copy

    def _episodes(self, count: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Finished episodes, padded to one length by repeating their final row, which is never valid."""
        oldest = self.written - self.filled
        starts = np.roll(self.ring.starts[: self.filled].numpy(force=True), -oldest, 0)
        copy, start = np.divmod(np.flatnonzero(starts.T), self.filled)
        finished = np.flatnonzero(copy[:-1] == copy[1:])
        if not len(finished):
            return None
        chosen = finished[torch.randint(len(finished), (count,)).numpy()]
        first, last = start[chosen], start[chosen + 1] - 1
        longest = np.diff(start)[finished].max() - 1
        steps = max(min(_rounded_up(int((last - first).max())), longest), 1)
        rows = np.minimum(first + np.arange(steps + 1)[:, None], last)
        return oldest + rows, copy[chosen]

    def parts(self, team: str) -> list[Part]:
        """All that is filled. The part with the newest row has no version, since `add` may yet change that row."""
        ring_bytes = sum(values.nbytes for _, values, _ in self.ring.items())
        length = -(-self.capacity // min(ring_bytes // SMALLEST_PART_BYTES or 1, MOST_PARTS))
        newest, parts = (self.written - 1) % self.capacity, []
        for first in range(0, self.filled, length):
            end = min(first + length, self.filled)
            completed_at = self.written - (self.written - end) % self.capacity
            parts.append(Part(team=team, first=first, end=end, version=None if first <= newest < end else completed_at))
        return parts

    def rows(self, first: int, end: int) -> Arrays:
        """By their places in the ring. On the CPU, views of it, not copies."""
        return {name: ring.narrow(time, first, end - first).numpy(force=True) for name, ring, time in self.ring.items()}

    def put(self, first: int, rows: Arrays) -> None:
        for name, ring, time in self.ring.items():
            stored = np.require(rows[name], requirements="W")  # torch warns of read-only arrays, Ray's
            ring.narrow(time, first, stored.shape[time]).copy_(torch.from_numpy(stored))

    def get_state(self, rows: bool = True) -> dict[str, Any]:
        """Without `rows`, the caller saves each of the `parts`, and `put`s them back."""
        return {"written": self.written, "rows": self.rows(0, self.filled) if rows else None}

    def set_state(self, state: dict[str, Any]) -> None:
        self.written = state["written"]
        if state["rows"]:
            self.put(0, state["rows"])
