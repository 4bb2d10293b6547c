"""Multi-agent proximal policy optimisation (Yu et al., 2022), and its independent form."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
from torch import Tensor

from rl_service.contract.actions import EVERY_KIND
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import StochasticActor
from rl_service.policies.maths.distributions import ratio
from rl_service.policies.maths.returns import clipped_surrogate, explained_variance, masked_mean, standardised
from rl_service.policies.method import ActorCritic
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.critics import CriticSettings, ValueCritic
from rl_service.policies.settings import EntropySettings, OnPolicySettings


class PPOSettings(EntropySettings, CriticSettings, HistorySettings, OnPolicySettings):
    gae_lambda: float = setting(0.95, "λ of generalised advantage estimation", ge=0, le=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1", gt=0)


class MAPPO(ActorCritic):
    """PPO for each agent, with one critic of the global state."""

    Settings: ClassVar[type[PPOSettings]] = PPOSettings
    Actor: ClassVar[type[StochasticActor]] = StochasticActor
    action_kinds = EVERY_KIND
    central = True
    searched = ("actor_lr", "critic_lr", "gamma", "gae_lambda", "entropy_weight")

    def __init__(self, spec: TeamSpec, settings: PPOSettings) -> None:
        super().__init__(spec, settings)
        self.actor = self.Actor(spec, settings)
        self.critic = ValueCritic(spec, settings, self.central)

    def prepare(self, rollout: Trajectory) -> Trajectory:
        advantage, target = self.estimate(self.critic, rollout, individual=False)
        return replace(rollout.now, extras=rollout.now.extras | {"advantage": advantage, "target": target})

    def estimate(self, critic: ValueCritic, rollout: Trajectory, individual: bool) -> tuple[Tensor, Tensor]:
        """Standardised GAE advantages, and the λ-returns in the critic's units."""
        rows, value = rollout.now, critic.value(rollout)
        reward = rows.individual_reward if individual else rows.team_reward
        returns = self.returns(rollout, reward, value[:, 1:], self.settings.gae_lambda, individual)
        error, counted = returns - value[:, :-1], rows.acting if individual else rows.valid
        self.record("critic/individual_value" if individual else "critic/value", value[:, :-1], counted)
        if not individual:
            self.record("critic/td_error", error, counted, torch.abs)
            self.record("critic/explained_variance", explained_variance(error, returns, counted))
        return standardised(error, rows.acting), critic.standardise(returns, counted)

    def critic_loss(self, rows: Trajectory) -> Tensor:
        return masked_mean(0.5 * (self.critic(rows) - rows.extras["target"]).square(), rows.valid)

    def actor_loss(self, rows: Trajectory) -> Tensor:
        return self.clipped_loss(self.actor.network.policy(rows), rows)

    def clipped_loss(self, policy: Any, rows: Trajectory) -> Tensor:
        importance = self.importance(policy.log_prob(rows.action), rows)
        entropy = masked_mean(policy.entropy(), rows.acting)
        self.record("actor/entropy", entropy)
        surrogate = clipped_surrogate(importance, rows.extras["advantage"], self.settings.clip)
        return -masked_mean(surrogate, rows.acting) - self.entropy_weight * entropy

    def importance(self, log_prob: Tensor, rows: Trajectory) -> Tensor:
        """The ratio of an action's probability now to the one that it was taken with."""
        importance = ratio(log_prob, rows.extras["log_prob"])
        self.record("actor/ratio", importance, rows.acting)
        self.record("actor/approximate_kl", importance, rows.acting, lambda r: r - 1 - r.clamp_min(1e-30).log())
        self.record("actor/clip_fraction", importance, rows.acting, lambda r: (r - 1).abs() > self.settings.clip)
        return importance


class IPPO(MAPPO):
    """Independent PPO: each critic sees only its own agent's observation."""

    central = False
