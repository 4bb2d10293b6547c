"""What an algorithm is: networks, and losses run as ordered phases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.policies.actors import Actor, ExplorationSettings
from rl_service.policies.maths.returns import expectile_loss, lambda_returns, masked_mean, ramp
from rl_service.policies.settings import (
    MethodSettings,
    OffPolicySettings,
    OnPolicySettings,
    Optimiser,
    Sampling,
    WindowSettings,
)

__all__ = ["ActorCritic", "Method", "OffPolicySettings", "OnPolicySettings", "Phase", "Sampling", "WindowSettings"]


@dataclass(frozen=True)
class Phase:
    """One optimiser step: `loss` is differentiated against the parameters of `trains`, and no others."""

    name: str
    loss: Callable[[Trajectory], Tensor]
    trains: Sequence[nn.Module]
    lr: float
    sampling: Sampling | None = None  # its own batch; by default all phases of an update share one
    every: int = 1  # from replay, it runs in one update out of this many
    optimiser: Optimiser | None = None  # by default, that of the settings


class Record(NamedTuple):
    """A diagnostic. Its mean is worked out only for the few updates that are reported."""

    values: Tensor
    mask: Tensor | None
    each: Callable[[Tensor], Tensor] | None

    def mean(self) -> float:
        values = (self.each(self.values) if self.each else self.values).float()
        return float(values.mean() if self.mask is None else masked_mean(values, self.mask))


class Method(nn.Module):
    """One paper's algorithm. `OffPolicySettings` give it batches from replay; `OnPolicySettings`, from the rollout."""

    Settings: ClassVar[type[MethodSettings]]
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")  # see `Layout.kind`
    searched: ClassVar[tuple[str, ...]] = ()  # the settings that a search with no `space` varies
    actor: Any
    progress: Tensor  # the share of `schedule_steps` that has passed

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.register_buffer("progress", torch.zeros(()), persistent=False)
        self._followers: list[tuple[nn.Module, nn.Module]] = []  # each target, and its source
        self._records: dict[str, Record] = {}

    def phases(self) -> list[Phase]:
        raise NotImplementedError

    def prepare(self, rollout: Trajectory) -> Trajectory:
        """On-policy methods: the rows to train on, with what is worked out once per rollout in their `extras`."""
        return rollout.now

    def passes(self, rows: Trajectory, rng: np.random.Generator) -> Iterator[list[str]]:
        """On-policy methods: groups of phases, by name, which get their epochs one group after another.

        Between two groups, `rows.extras` may be changed in place. `rng` draws the same on every learner.
        """
        yield [phase.name for phase in self.phases()]

    def set_clock(self, env_steps: int) -> None:
        s = self.settings
        self.progress.fill_(env_steps / s.schedule_steps)
        if isinstance(s, ExplorationSettings):
            actor: Actor = self.actor
            actor.exploration.fill_(ramp(s.exploration_start, s.exploration_end, env_steps / s.exploration_steps))

    @property
    def entropy_weight(self) -> Tensor:
        """For methods with `EntropySettings`."""
        weight = self.settings.entropy_weight
        return ramp(weight, weight * self.settings.final_entropy, self.progress)

    def target_of[AnyModule: nn.Module](self, module: AnyModule) -> AnyModule:
        """A slowly moving copy. Keep it as an attribute, so that it is checkpointed."""
        target = deepcopy(module).requires_grad_(False)
        self._followers.append((target, module))
        return target

    @torch.no_grad()
    def move_targets(self) -> None:
        """Buffers follow too, since weights mean little without the running statistics that they were trained with."""
        moved, sources = [], []
        for target, source in self._followers:
            theirs = dict([*source.named_parameters(), *source.named_buffers()])
            for name, values in [*target.named_parameters(), *target.named_buffers()]:
                if values.is_floating_point():
                    moved.append(values)
                    sources.append(theirs[name])
                else:
                    values.copy_(theirs[name])
        if moved:
            torch._foreach_lerp_(moved, sources, self.settings.tau)

    def targets(self) -> list[nn.Module]:
        return [target for target, _ in self._followers]

    def start_from(self, weights: Mapping[str, Tensor]) -> None:
        """Take any part of a `state_dict`, and bring the targets up to it."""
        self.load_state_dict(weights, strict=False)
        for target, source in self._followers:
            target.load_state_dict(source.state_dict(), strict=False)  # an actor's target has no normaliser

    def returns(
        self, batch: Trajectory, reward: Tensor, next_value: Tensor, trace: float = 0.0, individual: bool = False
    ) -> Tensor:
        """TD(λ) targets for `batch.now`. An agent's death ends its `individual` return, but not the team's."""
        continues = ~batch.now.terminated
        if individual and self.spec.turns:  # its return runs on through the rows where it waits, which have no value
            acts = batch.next.alive
            discount, traces = torch.where(acts, self.settings.gamma, 1) * continues, torch.where(acts, trace, 1.0)
            return lambda_returns(reward, discount, next_value, batch.now.valid, traces[:, :-1])
        continues = continues & batch.next.alive if individual else continues
        return lambda_returns(reward, self.settings.gamma * continues, next_value, batch.now.valid, trace)

    def td_loss(self, value: Tensor, target: Tensor, mask: Tensor, individual: bool = False) -> Tensor:
        """½ (target − value)², tilted by `optimism`."""
        optimism = self.settings.optimism
        if optimism != 0.5 and self.settings.optimism_fades:
            start, end = self.settings.optimism_fades
            optimism = ramp(optimism, 0.5, (self.progress - start) / (end - start))
        error = target - value
        self.record("critic/individual_value" if individual else "critic/value", value, mask)
        if not individual:
            self.record("critic/td_error", error, mask, torch.abs)
        return masked_mean(expectile_loss(error, optimism), mask)

    def saturation_loss(self, output: Tensor, rows: Trajectory) -> Tensor:
        """A saturated tanh or softmax passes no gradient, so the actor would never change again."""
        return self.settings.output_penalty * masked_mean(output.square().mean(-1), rows.acting)

    def record(
        self, name: str, values: Tensor, mask: Tensor | None = None, each: Callable[[Tensor], Tensor] | None = None
    ) -> None:
        """Note a diagnostic: the mean, where `mask` is true, of `values` or of `each(values)`."""
        self._records[name] = Record(values.detach(), mask, each)

    def take_records(self) -> dict[str, Record]:
        records, self._records = self._records, {}
        return records


class ActorCritic(Method):
    """An update steps `critic` on `critic_loss`, then `actor` on `actor_loss`."""

    critic: Any

    def phases(self) -> list[Phase]:
        return [
            Phase("critic", self.critic_loss, [self.critic], self.settings.critic_lr),
            Phase("actor", self.actor_loss, [self.actor], self.settings.actor_lr),
        ]

    def critic_loss(self, batch: Trajectory) -> Tensor:
        raise NotImplementedError

    def actor_loss(self, batch: Trajectory) -> Tensor:
        raise NotImplementedError
