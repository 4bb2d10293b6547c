"""Individual reward assisted team policy learning (Wang et al., 2022)."""

import torch
from torch import Tensor

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import PairedActor
from rl_service.policies.mappo import MAPPO, PPOSettings
from rl_service.policies.maths.distributions import ratio
from rl_service.policies.maths.returns import clipped_surrogate, masked_mean, ramp
from rl_service.policies.method import Phase
from rl_service.policies.networks.critics import ValueCritic


class IRATSettings(PPOSettings):
    similarity_start: float = setting(3.0, "First ξ: how far the individual policy may leave the team's", gt=0)
    similarity_end: float = setting(0.5, "Last ξ", gt=0)
    kl_weight: float = setting(1.0, "The largest weight of the two KL terms", ge=0)
    handover: float = setting(0.5, "Share of schedule_steps over which the team policy takes the lead", gt=0)


class IRAT(MAPPO):
    """An individual policy acts and learns from dense rewards; a team policy learns from it, then leads it."""

    Settings, Actor = IRATSettings, PairedActor

    def __init__(self, spec: TeamSpec, settings: IRATSettings) -> None:
        super().__init__(spec, settings)
        self.individual_critic = ValueCritic(spec, settings, central=False)

    def phases(self) -> list[Phase]:
        s = self.settings
        return [
            Phase("critic", self.critic_loss, [self.critic], s.critic_lr),
            Phase("individual_critic", self.individual_critic_loss, [self.individual_critic], s.critic_lr),
            Phase("individual_actor", self.individual_actor_loss, [self.actor.network], s.actor_lr),
            Phase("actor", self.actor_loss, [self.actor.cooperative], s.actor_lr),
        ]

    @property
    def handed_over(self) -> Tensor:
        return ramp(0, 1, self.progress / self.settings.handover)

    def prepare(self, rollout: Trajectory) -> Trajectory:
        rows = super().prepare(rollout)
        advantage, target = self.estimate(self.individual_critic, rollout, individual=True)
        rows.extras |= {
            "individual_advantage": advantage,
            "individual_target": target,
            "old_individual": self.actor.network.unroll(rows),
            "old_team": self.actor.cooperative.unroll(rows),
        }
        return rows

    def individual_critic_loss(self, rows: Trajectory) -> Tensor:
        error = self.individual_critic(rows) - rows.extras["individual_target"]
        return masked_mean(0.5 * error.square(), rows.acting)

    def individual_actor_loss(self, rows: Trajectory) -> Tensor:
        """PPO on the individual reward, held near the team policy by the similarity σ and a rising KL."""
        s, advantage = self.settings, rows.extras["individual_advantage"]
        policy = self.actor.network.policy(rows)
        old_team = self.actor.cooperative.distribution(rows.extras["old_team"], rows.action_mask)
        log_prob = policy.log_prob(rows.action)
        individual = clipped_surrogate(self.importance(log_prob, rows), advantage, s.clip)
        similarity = ratio(log_prob, old_team.log_prob(rows.action))
        limit = ramp(s.similarity_start, s.similarity_end, self.handed_over)
        cooperative = similarity.clamp(1 - limit, 1 + limit) * advantage
        objective = torch.where(similarity >= 1, individual.minimum(cooperative), individual.maximum(cooperative))
        entropy, gap = policy.entropy(), old_team.kl(policy)
        self.record("actor/entropy", entropy, rows.acting)
        self.record("actor/policy_gap", gap, rows.acting)
        return -masked_mean(
            objective - s.kl_weight * self.handed_over * gap + self.entropy_weight * entropy, rows.acting
        )

    def actor_loss(self, rows: Trajectory) -> Tensor:
        """PPO on the team reward from the individual policy's samples, with a falling KL towards that policy."""
        s, policy = self.settings, self.actor.cooperative.policy(rows)
        old_individual = self.actor.network.distribution(rows.extras["old_individual"], rows.action_mask)
        importance = ratio(policy.log_prob(rows.action), rows.extras["log_prob"])
        objective = clipped_surrogate(importance, rows.extras["advantage"], s.clip)
        gap = s.kl_weight * (1 - self.handed_over) * old_individual.kl(policy)
        return -masked_mean(objective - gap + self.entropy_weight * policy.entropy(), rows.acting)
