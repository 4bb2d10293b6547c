"""What an algorithm is: settings, networks, and losses run as ordered phases."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rl_service.policies.actors import Actor, ExplorationSettings, Repeatable
from rl_service.policies.maths.returns import expectile_loss, lambda_returns, masked_mean, ramp
from rl_service.policies.networks.layers import NetworkSettings
from rl_service.settings import Settings, setting
from rl_service.specs import TeamSpec
from rl_service.trajectory import Trajectory


class MethodSettings(NetworkSettings):
    gamma: float = setting(0.99, "Discount", ge=0, le=1)
    num_envs: int = setting(64, "Copies of the environment, over all runners together", ge=1, le=65536)
    rollout_length: int = setting(8, "Steps that each copy takes between rounds of learning", ge=1, le=65536)
    grad_clip: float = setting(10.0, "Largest gradient norm in a phase", gt=0)
    final_lr: float = setting(0.1, "Share of each learning rate that is left at the end of schedule_steps", gt=0, le=1)
    shaping: float = setting(0.0, "Weight of the agents' summed individual rewards, added to the team's in training")
    normalise_observations: bool = setting(True, "Standardise observations and state; off on built-in tasks")
    standardise_rewards: bool = setting(True, "Learn from rewards in standard units; off on built-in tasks")
    reward_scale: Literal["return", "step"] = setting(
        "return", "Those units: the root mean square of the discounted return, or of one step's reward"
    )
    stagger: bool = setting(True, "Put the copies' episodes out of step; off on built-in tasks")
    schedule_steps: int = setting(
        1, "Steps that schedules span; unless given, the `steps` that the run began with", ge=1
    )


class OnPolicySettings(MethodSettings):
    epochs: int = setting(4, "Passes over each rollout", ge=1)
    minibatches: int = setting(4, "Updates in each pass", ge=1)
    window: int = setting(1, "Steps in each training sequence; raise it for recurrent networks", ge=1)

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if self.rollout_length % self.window:
            raise ValueError(f"window ({self.window}) should divide rollout_length ({self.rollout_length})")
        if not self.smallest_batch:
            raise ValueError("minibatches should be at most num_envs × rollout_length / window")
        return self

    @property
    def smallest_batch(self) -> int:
        return self.num_envs * self.rollout_length // self.window // self.minibatches


class OffPolicySettings(MethodSettings):
    replay_size: int = setting(200_000, "Steps kept in replay; the default shrinks to fit 2 GB", ge=2)
    warmup_steps: int = setting(2000, "Steps collected before the first update", ge=0)
    steps_per_update: float = setting(64.0, "Environment steps for each update", gt=0)
    batch_size: int = setting(256, "Samples in an update: transitions, windows or episodes", ge=1, le=2**20)
    tau: float = setting(0.01, "How far target networks move in each of their updates", gt=0, le=1)
    target_every: int = setting(1, "Updates between moves of the target networks", ge=1)
    optimism: float = setting(0.5, "Expectile of the critic's loss; above 0.5, good surprises count more", gt=0, lt=1)
    optimism_fades: tuple[float, float] | None = setting(
        None, "Shares of schedule_steps between which optimism falls to 0.5; null keeps it constant"
    )

    @model_validator(mode="after")
    def _fade_is_ordered(self) -> Self:
        if self.optimism_fades and not 0 <= self.optimism_fades[0] < self.optimism_fades[1]:
            raise ValueError("optimism_fades should be [start, end] with 0 ≤ start < end")
        return self

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.batch_size)

    @property
    def smallest_batch(self) -> int:
        return self.batch_size


class WindowSettings(OffPolicySettings):
    """For methods that learn from sequences."""

    window: int = setting(8, "Steps in each sampled sequence", ge=1)
    burn_in: int = setting(0, "Steps before a window that only refresh a stored recurrent state", ge=0)
    whole_episodes: bool = setting(False, "Sample whole episodes instead of windows")
    td_lambda: float = setting(0.6, "λ of the TD(λ) targets", ge=0, le=1)

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.batch_size, self.window, self.burn_in, self.whole_episodes)


class SaturationSettings(Settings):
    output_penalty: float = setting(1e-3, "Cost of the actor's squared outputs, which keeps them from saturating", ge=0)


class EntropySettings(Settings):
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus", ge=0)
    final_entropy: float = setting(
        1.0, "Share of that weight left at the end of schedule_steps; less suits greedy play better", ge=0, le=1
    )


@dataclass(frozen=True)
class Sampling:
    """A way to draw a batch from replay."""

    batch_size: int
    window: int = 1
    burn_in: int = 0
    whole_episodes: bool = False
    newest_steps: int | None = None  # draw from this many recent steps only


@dataclass(frozen=True)
class Phase:
    """One optimiser step: `loss` is differentiated against the parameters of `trains`, and no others."""

    name: str
    loss: Callable[[Trajectory], Tensor]
    trains: Sequence[nn.Module]
    lr: float
    sampling: Sampling | None = None  # its own batch; by default all phases of an update share one
    every: int = 1  # from replay, it runs in one update out of this many
    optimiser: Literal["adam", "rmsprop"] = "adam"


class Record(NamedTuple):
    """A diagnostic. Its mean is worked out only for the few updates that are reported."""

    values: Tensor
    mask: Tensor | None
    each: Callable[[Tensor], Tensor] | None

    def mean(self) -> float:
        values = (self.each(self.values) if self.each else self.values).float()
        return float(values.mean() if self.mask is None else masked_mean(values, self.mask))


class Method(Repeatable):
    """One paper's algorithm. `OffPolicySettings` give it batches from replay; `OnPolicySettings`, from the rollout."""

    Settings: ClassVar[type[MethodSettings]]
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "continuous")
    actor: Any
    progress: Tensor  # the share of `schedule_steps` that has passed

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__()
        self.spec, self.settings = spec, settings
        self.register_buffer("progress", torch.zeros(()), persistent=False)
        self._target_parameters: list[Tensor] = []
        self._source_parameters: list[Tensor] = []
        self._records: dict[str, Record] = {}

    def phases(self) -> list[Phase]:
        raise NotImplementedError

    def prepare(self, rollout: Trajectory) -> Trajectory:
        """On-policy methods: the rows to train on, with what is worked out once per rollout in their `extras`."""
        return rollout.now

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
        self._target_parameters += target.parameters()
        self._source_parameters += module.parameters()
        return target

    @torch.no_grad()
    def move_targets(self) -> None:
        if self._target_parameters:
            torch._foreach_lerp_(self._target_parameters, self._source_parameters, self.settings.tau)

    def returns(
        self, batch: Trajectory, reward: Tensor, next_value: Tensor, trace: float = 0.0, individual: bool = False
    ) -> Tensor:
        """TD(λ) targets for `batch.now`. An agent's death ends its `individual` return, but not the team's."""
        continues = ~batch.now.terminated & batch.next.alive if individual else ~batch.now.terminated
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
