"""The settings that algorithms share."""

from dataclasses import dataclass
from typing import Literal, Self

from pydantic import model_validator

from rl_service.helpers.settings import Settings, setting
from rl_service.policies.networks.layers import NetworkSettings

Optimiser = Literal["adam", "rmsprop", "muon"]
MEMORY_WINDOW = 16  # the most steps that a recurrent network is trained through, by default


class MethodSettings(NetworkSettings):
    gamma: float = setting(0.99, "Discount", ge=0, le=1)
    num_envs: int = setting(64, "Copies of the environment, over all runners together", ge=1, le=65536)
    rollout_length: int = setting(8, "Steps that each copy takes between rounds of learning", ge=1, le=65536)
    optimiser: Optimiser = setting("adam", "muon takes orthogonal steps in each weight matrix, and Adam's elsewhere")
    muon_decay: float = setting(0.05, "Muon's weight decay, as a multiple of the learning rate", ge=0)
    precision: Literal["auto", "float32", "bfloat16"] = setting(
        "auto", "Of an update's large matrix products; auto is bfloat16 for wide networks on a CPU that has it"
    )
    flat_critics: bool = setting(False, "Critics read observations flat, whatever the encoder")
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
    window: int = setting(1, "Steps in each training sequence; by default up to 16 if networks are recurrent", ge=1)

    @model_validator(mode="after")
    def _windows_fit(self) -> Self:
        if getattr(self, "recurrent", False) and "window" not in self.model_fields_set:
            longest = min(MEMORY_WINDOW, self.num_envs * self.rollout_length // self.minibatches)
            vars(self)["window"] = next((n for n in range(longest, 0, -1) if not self.rollout_length % n), 1)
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
