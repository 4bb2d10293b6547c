"""Runs a method's phases on the data that runners bring."""

import math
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
from rl_service.training.rollout import example_fragment
from rl_service.training.weights import to_arrays, to_tensors
from rl_service.trajectory import Trajectory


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
            self.replay = Replay(example_fragment(method.actor), s.replay_size, s.num_envs, compact)
        self.method, self.device, self.share = method.to(device), device, share or Share()
        self.optimisers = [PhaseOptimiser(phase, s.grad_clip, self.share.average) for phase in method.phases()]
        self.randomness = TorchRandomness(seed, device)
        self.updates = 0
        self.reward_squares = np.zeros(3)  # the count of steps, and the sums for team and individual rewards
        method.set_clock(0)

    def learn(self, fragment: Trajectory, env_steps: int) -> None:
        """Take in a fragment that brought the run to `env_steps`, and make the updates that are due."""
        if self.settings.shaping:
            shaped = fragment.team_reward + self.settings.shaping * fragment.individual_reward.sum(0)
            fragment = replace(fragment, team_reward=shaped)
        self.method.set_clock(env_steps)
        try:
            with self.randomness.active(self.share.rank):
                if self.replay:
                    self._learn_from_replay(self.replay, fragment, env_steps)
                else:
                    self._learn_from_rollout(self._on_device(fragment))
        except TrainingError as error:
            raise TrainingError(
                f"{error} at step {env_steps:,}; check the rewards, or lower the learning rates"
            ) from None

    def _learn_from_replay(self, replay: Replay, fragment: Trajectory, env_steps: int) -> None:
        s = self.settings
        replay.add(fragment)
        scales = self._reward_scales(fragment) if s.standardise_rewards else None

        def sample(sampling: Sampling) -> Trajectory | None:
            batch = replay.sample(replace(sampling, batch_size=-(-sampling.batch_size // self.share.learners)))
            if batch and scales:
                batch.team_reward /= scales[0]
                batch.individual_reward /= scales[1]
            return batch and self._on_device(batch)

        while self.updates < (env_steps - s.warmup_steps) // s.steps_per_update and (shared := sample(s.sampling)):
            for optimiser in self.optimisers:
                phase = optimiser.phase
                if self.updates % phase.every == 0 and (batch := sample(phase.sampling) if phase.sampling else shared):
                    self._step(optimiser, batch)
            self.updates += 1
            if self.updates % s.target_every == 0:
                self.method.move_targets()

    def _reward_scales(self, fragment: Trajectory) -> list[float]:
        """Root mean squares over the run so far. The mean is kept, since removing it would pay for long episodes."""
        team, individual = fragment.team_reward.double().square(), fragment.individual_reward.double().square().mean(0)
        self.reward_squares += [float(values.sum()) for values in (fragment.valid, team, individual)]
        return [math.sqrt(total / self.reward_squares[0]) if total else 1.0 for total in self.reward_squares[1:]]

    def _learn_from_rollout(self, rollout: Trajectory) -> None:
        s, copies = self.settings, rollout.valid.shape[1]
        with torch.no_grad():
            rows = self.method.prepare(rollout)
        windows = torch.arange(self.share.rank, rows.valid.numel() // s.window, self.share.learners, device=self.device)
        offsets = torch.arange(s.window, device=self.device)[:, None]
        for _ in range(s.epochs):
            for chosen in windows[torch.randperm(len(windows))].tensor_split(s.minibatches):
                batch = rows.take(chosen // copies * s.window + offsets, chosen % copies)
                for optimiser in self.optimisers:
                    self._step(optimiser, batch)
                self.updates += 1

    def _step(self, optimiser: PhaseOptimiser, batch: Trajectory) -> None:
        loss = optimiser.phase.loss(batch)
        optimiser.step(loss, ramp(1, self.settings.final_lr, self.method.progress))
        self.method.record(f"loss/{optimiser.phase.name}", loss)

    def _on_device(self, batch: Trajectory) -> Trajectory:
        return batch if self.device == CPU else batch.map(lambda values, _: values.to(self.device))

    def get_state(self) -> dict[str, Any]:
        return {
            "weights": to_arrays(self.method.state_dict()),
            "optimisers": {optimiser.phase.name: to_arrays(optimiser.state) for optimiser in self.optimisers},
            "replay": self.replay and self.replay.get_state(),
            "randomness": self.randomness.get_state(),
            "updates": self.updates,
            "reward_squares": self.reward_squares.copy(),
        }

    def set_state(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(to_tensors(state["weights"]))
        for optimiser in self.optimisers:
            for name, values in to_tensors(state["optimisers"][optimiser.phase.name]).items():
                optimiser.state[name].copy_(values)
        if self.replay:
            self.replay.set_state(state["replay"])
        self.randomness.set_state(state["randomness"])
        self.updates, self.reward_squares = state["updates"], state["reward_squares"].copy()
