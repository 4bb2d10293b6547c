"""Multi-agent proximal policy optimisation (Yu et al., 2022), and its independent form."""

from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from rl_service.policies.actors import StochasticActor
from rl_service.policies.maths.returns import clipped_surrogate, masked_mean, standardised
from rl_service.policies.method import ActorCritic, OnPolicySettings
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.critics import CriticSettings, ValueCritic
from rl_service.settings import setting
from rl_service.specs import TeamSpec
from rl_service.trajectory import Trajectory


class PPOSettings(CriticSettings, HistorySettings, OnPolicySettings):
    gae_lambda: float = setting(0.95, "λ of generalised advantage estimation", ge=0, le=1)
    clip: float = setting(0.2, "How far the probability ratio may leave 1", gt=0)
    entropy_weight: float = setting(0.01, "Weight of the entropy bonus", ge=0)


class MAPPO(ActorCritic):
    """PPO for each agent, with one critic of the global state."""

    Settings: ClassVar[type[PPOSettings]] = PPOSettings
    Actor: ClassVar[type[StochasticActor]] = StochasticActor
    central = True

    def __init__(self, spec: TeamSpec, settings: PPOSettings) -> None:
        super().__init__(spec, settings)
        self.actor = self.Actor(spec, settings)
        self.critic = ValueCritic(spec, settings.critic_width, settings.share_weights, self.central)

    def prepare(self, rollout: Trajectory) -> Trajectory:
        advantage, target = self.estimate(self.critic, rollout, individual=False)
        return replace(rollout.now, extras=rollout.now.extras | {"advantage": advantage, "target": target})

    def estimate(self, critic: ValueCritic, rollout: Trajectory, individual: bool) -> tuple[Tensor, Tensor]:
        """Standardised GAE advantages, and the λ-returns in the critic's units."""
        rows, value = rollout.now, critic.value(rollout)
        reward = rows.individual_reward if individual else rows.team_reward
        returns = self.returns(rollout, reward, value[:, 1:], self.settings.gae_lambda, individual)
        self.record("critic/individual_value" if individual else "critic/value", value)
        advantage = standardised(returns - value[:, :-1], rows.acting)
        return advantage, critic.standardise(returns, rows.acting if individual else rows.valid)

    def critic_loss(self, rows: Trajectory) -> Tensor:
        return masked_mean(0.5 * (self.critic(rows) - rows.extras["target"]).square(), rows.valid)

    def actor_loss(self, rows: Trajectory) -> Tensor:
        policy = self.actor.network.policy(rows)
        ratio = (policy.log_prob(rows.action) - rows.extras["log_prob"]).exp()
        entropy = masked_mean(policy.entropy(), rows.acting)
        self.record("actor/entropy", entropy)
        self.record("actor/ratio", ratio)
        surrogate = clipped_surrogate(ratio, rows.extras["advantage"], self.settings.clip)
        return -masked_mean(surrogate, rows.acting) - self.settings.entropy_weight * entropy


class IPPO(MAPPO):
    """Independent PPO: each critic sees only its own agent's observation."""

    central = False
