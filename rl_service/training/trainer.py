"""Runs a method's phases on the data that runners bring."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.policies.maths.returns import ramp
from rl_service.policies.method import Method, OffPolicySettings
from rl_service.training.batches import ReplayBatches, RolloutBatches
from rl_service.training.optimiser import PhaseOptimiser, Share, optimisers_of
from rl_service.training.randomness import CPU, TorchRandomness
from rl_service.training.replay import Replay
from rl_service.training.rewards import RewardUnits
from rl_service.training.rollout import example_fragment
from rl_service.training.tape import Tape
from rl_service.training.tape.cuda import CudaTape
from rl_service.training.update import Diagnostics, Indices, Update
from rl_service.training.weights import to_arrays, to_tensors

UPDATES_KEPT = 2  # and two a phase; each for one set of phases and of batch shapes, with buffers of its own
DIAGNOSTICS_EVERY = 23  # updates; a prime, so that it keeps in step with no epoch or phase


class Trainer:
    def __init__(
        self,
        method: Method,
        seed: np.random.SeedSequence,
        compact: bool,
        device: torch.device,
        share: Share,
        tapes: bool,
        columns: int | None = None,  # of a fragment; by default, one for each copy
    ) -> None:
        s = self.settings = method.settings
        self.replay, columns = None, columns or s.num_envs
        if isinstance(s, OffPolicySettings):
            self.replay = Replay(example_fragment(method.actor), s.replay_size, columns, compact, device)
        self.method, self.device, self.share = method.to(device), device, share
        self.optimisers = optimisers_of(method, share.average)
        self.randomness = TorchRandomness(seed, device)
        self.updates = 0
        self.rewards, self.normaliser = RewardUnits(s, method.spec.size, device, columns), method.actor.normaliser
        self.diagnostics = Diagnostics()
        method.set_clock(0)
        self._new_tape = partial(Tape if device == CPU else CudaTape, method, tapes and share.learners == 1)
        parts = self.method, self.optimisers, share, self._in_standard_units, self._new_tape()
        on_policy = self.diagnostics, int(seed.generate_state(1)[0])
        self.batches = ReplayBatches(*parts, self.replay) if self.replay else RolloutBatches(*parts, *on_policy)
        self._taped = self.batches.tape.enabled
        self._updates: dict[tuple[Any, ...], Update] = {}  # the most recently used last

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
                for optimisers, indices in self.batches.due(fragment, env_steps, self.updates):
                    self._update(optimisers, indices)
        except TrainingError as error:
            raise TrainingError(f"{error} at step {env_steps:,}; {self._remedy()}") from None

    def _remedy(self) -> str:
        if self.settings.normalise_observations and self.settings.standardise_rewards:
            return "observations and rewards were in standard units, so lower the learning rates"
        return "set training.normalise_observations and training.standardise_rewards, or lower the learning rates"

    def report(self) -> dict[str, float]:
        """Losses and diagnostics since the last report."""
        return self.rewards.report(self.diagnostics.take()) | {"updates": self.updates}

    def _in_standard_units(self, rows: Trajectory) -> Trajectory:
        rows = self.rewards.standardised(rows) if self.settings.standardise_rewards else rows
        return self.normaliser(rows.in_floats()) if self.normaliser else rows.in_floats()

    def _update(self, optimisers: Sequence[PhaseOptimiser], indices: Indices) -> None:
        key = (*optimisers, *(rows.shape for rows in indices.values() if self._taped))
        update = self._updates.pop(key, None) or Update(self.method, optimisers, self._new_tape())
        if len(self._updates) == UPDATES_KEPT + 2 * len(self.optimisers):
            del self._updates[next(iter(self._updates))]
        self._updates[key] = update
        records = update(indices, self.batches.at)
        if self.updates % DIAGNOSTICS_EVERY == 0 or self.diagnostics.lacks(records):
            self.diagnostics.add(records)
        self.updates += 1

    def get_state(self, replay: bool = True) -> dict[str, Any]:
        return {
            "weights": to_arrays(self.method.state_dict()),
            "optimisers": {optimiser.phase.name: to_arrays(optimiser.state) for optimiser in self.optimisers},
            "replay": self.replay and self.replay.get_state(rows=replay),
            "randomness": self.randomness.get_state(),
            "updates": self.updates,
            "rewards": self.rewards.get_state(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        weights, kept = state["weights"], self.method.state_dict()
        for name in sorted(weights.keys() | kept.keys()):
            if name not in weights or name not in kept or weights[name].shape != kept[name].shape:
                raise InputError(f"training: the checkpoint's networks differ in {name}; restore their settings")
        self.method.load_state_dict(to_tensors(weights))
        for optimiser in self.optimisers:
            for name, values in to_tensors(state["optimisers"][optimiser.phase.name]).items():
                optimiser.state[name].copy_(values)
        if self.replay:
            self.replay.set_state(state["replay"])
        self.randomness.set_state(state["randomness"])
        self.rewards.set_state(state["rewards"])
        self.updates = state["updates"]
