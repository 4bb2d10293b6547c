"""Runs a method's phases on the data that runners bring."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.errors import TrainingError
from rl_service.policies.maths.returns import ramp
from rl_service.policies.method import Method, OffPolicySettings, Sampling
from rl_service.training.optimiser import PhaseOptimiser
from rl_service.training.randomness import CPU, TorchRandomness
from rl_service.training.replay import Replay
from rl_service.training.rewards import RewardUnits
from rl_service.training.rollout import example_fragment
from rl_service.training.tape import Tape
from rl_service.training.tape.cuda import CudaTape
from rl_service.training.update import Diagnostics, Places, Update
from rl_service.training.weights import to_arrays, to_tensors
from rl_service.trajectory import Trajectory

UPDATES_KEPT = 6  # each for one set of phases and of batch shapes, with buffers of its own
DIAGNOSTICS_EVERY = 23  # updates; a prime, so that it keeps in step with no epoch or phase


@dataclass(frozen=True)
class Share:
    """One learner's place among several, which split each batch and average their gradients."""

    rank: int = 0
    learners: int = 1
    average: Callable[[Tensor], None] | None = None


class Trainer:
    def __init__(
        self,
        method: Method,
        seed: np.random.SeedSequence | int,
        compact: bool = False,
        device: torch.device = CPU,
        share: Share | None = None,
    ) -> None:
        s = self.settings = method.settings
        self.replay = None
        if isinstance(s, OffPolicySettings):
            self.replay = Replay(example_fragment(method.actor), s.replay_size, s.num_envs, compact, device)
        self.method, self.device, self.share = method.to(device), device, share or Share()
        self.optimisers = [PhaseOptimiser(phase, s.grad_clip, self.share.average) for phase in method.phases()]
        self.randomness = TorchRandomness(seed, device)
        self.updates = 0
        self.rewards, self.normaliser = RewardUnits(s, method.spec.size, device), method.actor.normaliser
        self.diagnostics = Diagnostics()
        method.set_clock(0)

        self._samplings: dict[Sampling | None, Sampling] = {}  # this learner's part of each; None is the shared batch
        if self.replay:
            for own in (None, *(optimiser.phase.sampling for optimiser in self.optimisers)):
                whole = own or s.sampling
                self._samplings[own] = replace(whole, batch_size=-(-whole.batch_size // self.share.learners))
        self._rollout: Trajectory | None = None
        self._rows: Trajectory | None = None  # what the method prepared from it
        self._repeatable = method.repeatable and self.share.learners == 1
        self._updates: dict[tuple[Any, ...], Update] = {}  # the most recently used last
        self._target_tape, self._preparing_tape = self._tape(), self._tape()

    def _tape(self) -> Tape:
        return (Tape if self.device == CPU else CudaTape)(self._repeatable)

    def learn(self, fragment: Trajectory, env_steps: int) -> None:
        """Take in a fragment that brought the run to `env_steps`, and make the updates that are due."""
        if self.settings.shaping:
            shaped = fragment.team_reward + self.settings.shaping * fragment.individual_reward.sum(0)
            fragment = replace(fragment, team_reward=shaped)
        # Every learner gets all the runners' rows, so all keep the same statistics.
        self.rewards.observe(fragment.now)
        if self.device != CPU:
            fragment = fragment.map(lambda values, _: values.to(self.device))
        if self.normaliser:
            self.normaliser.observe(fragment.now)
        self.method.set_clock(env_steps)
        lr_share = float(ramp(1, self.settings.final_lr, self.method.progress))
        for optimiser in self.optimisers:
            optimiser.lr.fill_(lr_share * optimiser.phase.lr)
        try:
            with self.randomness.active(self.share.rank):
                if self.replay:
                    self._learn_from_replay(self.replay, fragment, env_steps)
                else:
                    self._learn_from_rollout(self._in_standard_units(fragment))
        except TrainingError as error:
            raise TrainingError(f"{error} at step {env_steps:,}; {self._remedy()}") from None

    def _remedy(self) -> str:
        if self.settings.normalise_observations and self.settings.standardise_rewards:
            return "observations and rewards were in standard units, so lower the learning rates"
        return "set training.normalise_observations and training.standardise_rewards, or lower the learning rates"

    def report(self) -> dict[str, float]:
        """Losses and diagnostics since the last report."""
        return self.rewards.report(self.diagnostics.take()) | {"updates": self.updates}

    def _learn_from_replay(self, replay: Replay, fragment: Trajectory, env_steps: int) -> None:
        s = self.settings
        replay.add(fragment)
        while self.updates < (env_steps - s.warmup_steps) // s.steps_per_update:
            due = [optimiser for optimiser in self.optimisers if self.updates % optimiser.phase.every == 0]
            wanted = dict.fromkeys([None, *(optimiser.phase.sampling for optimiser in due)])
            places = {own: drawn for own in wanted if (drawn := replay.draw(self._samplings[own])) is not None}
            if None not in places:
                return
            self._update([optimiser for optimiser in due if optimiser.phase.sampling in places], places)
            if self.updates % s.target_every == 0:
                self._target_tape(self.method.move_targets)

    def _learn_from_rollout(self, rollout: Trajectory) -> None:
        s, copies = self.settings, rollout.valid.shape[1]
        self._rollout = _overwritten(self._rollout, rollout)
        self._preparing_tape(self._prepare, self._rollout)
        self.diagnostics.add(self._prepared_records)
        assert self._rows
        windows = torch.arange(self._rows.valid.numel()).view(-1, s.window, copies).transpose(0, 1).flatten(1)
        own = windows[:, self.share.rank :: self.share.learners]
        for _ in range(s.epochs):
            for places in own.index_select(1, torch.randperm(own.shape[1])).tensor_split(s.minibatches, 1):
                self._update(self.optimisers, {None: places})

    @torch.no_grad()
    def _prepare(self, rollout: Trajectory) -> None:
        rows = self.method.prepare(replace(rollout))  # without the views and values that it has cached
        self._prepared_records = self.method.take_records()
        self._rows = _overwritten(self._rows, rows)

    def _batch(self, places: Tensor, sampling: Sampling | None) -> Trajectory:
        if self.replay:
            return self._in_standard_units(self.replay.batch(places, self._samplings[sampling]))
        assert self._rows
        return self._rows.take(places)

    def _in_standard_units(self, rows: Trajectory) -> Trajectory:
        """Replay keeps the environment's own values, so old rows get today's statistics."""
        rows = self.rewards.standardised(rows) if self.settings.standardise_rewards else rows
        return self.normaliser(rows) if self.normaliser else rows

    def _update(self, optimisers: list[PhaseOptimiser], places: Places) -> None:
        key = (*optimisers, *(own.shape for own in places.values() if self._repeatable))
        update = self._updates.pop(key, None) or Update(self.method, optimisers, self._tape())
        if len(self._updates) == UPDATES_KEPT:
            del self._updates[next(iter(self._updates))]
        self._updates[key] = update
        records = update(places, self._batch)
        if self.updates % DIAGNOSTICS_EVERY == 0 or self.diagnostics.lacks(records):
            self.diagnostics.add(records)
        self.updates += 1

    def get_state(self) -> dict[str, Any]:
        return {
            "weights": to_arrays(self.method.state_dict()),
            "optimisers": {optimiser.phase.name: to_arrays(optimiser.state) for optimiser in self.optimisers},
            "replay": self.replay and self.replay.get_state(),
            "randomness": self.randomness.get_state(),
            "updates": self.updates,
            "rewards": self.rewards.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(to_tensors(state["weights"]))
        for optimiser in self.optimisers:
            for name, values in to_tensors(state["optimisers"][optimiser.phase.name]).items():
                optimiser.state[name].copy_(values)
        if self.replay:
            self.replay.set_state(state["replay"])
        self.randomness.set_state(state["randomness"])
        self.rewards.set_state(state["rewards"])
        self.updates = state["updates"]


def _overwritten(kept: Trajectory | None, rows: Trajectory) -> Trajectory:
    """A copy of `rows`, in the memory of `kept` if there is one: tapes go on reading it."""
    if not kept:
        return rows.map(lambda values, _: values.clone(memory_format=torch.contiguous_format))
    for (_, old, _), (_, new, _) in zip(kept.items(), rows.items(), strict=True):
        old.copy_(new)
    return kept
