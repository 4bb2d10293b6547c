"""Multi-agent soft actor-critic (Jiang et al., 2024, Eq. 1–3), and its independent form."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import SquashedActor
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import Method, OffPolicySettings, Phase
from rl_service.policies.networks.agent import ActorSettings
from rl_service.policies.networks.critics import ActionCritic, CriticSettings


class SoftSettings(CriticSettings, ActorSettings, OffPolicySettings):
    alpha: float = setting(0.1, "The entropy temperature α, or its first value if it is learned", ge=0)
    learn_alpha: bool = setting(True, "Tune α so that the entropy approaches target_entropy")
    target_entropy: float = setting(-1.0, "For each dial; a choice aims at e to this power, as a share of its most")
    twin_critics: bool = setting(True, "Use the smaller of two critics")


class CentralSettings(SoftSettings):
    team_critic: bool = setting(
        False, "Not in the paper: one critic for the team, of the mean of its agents' targets; not with choices"
    )


class Temperature(nn.Module):
    """α for each agent, [N, 1, 1], as a multiple of its first value."""

    def __init__(self, agents: int, first: float) -> None:
        super().__init__()
        self.first = first
        self.log_factor = nn.Parameter(torch.zeros(agents, 1, 1))

    def forward(self) -> Tensor:
        return self.first * self.log_factor.detach().exp()


class MASAC(Method):
    """Multi-agent soft actor-critic: an actor and a centralised critic for each agent."""

    Settings: ClassVar[type[SoftSettings]] = CentralSettings
    Actor: ClassVar[type[SquashedActor]] = SquashedActor
    action_kinds = ("continuous", "hybrid", *CHOICE_KINDS)
    central = True
    searched: ClassVar[tuple[str, ...]] = ("actor_lr", "critic_lr", "tau", "gamma", "target_entropy")

    def __init__(self, spec: TeamSpec, settings: Any, latent_size: int = 0) -> None:
        super().__init__(spec, settings)
        self.actor = self.Actor(spec, settings)
        self.temperature = Temperature(spec.size, settings.alpha)
        heads, for_team = 1 + settings.twin_critics, self.central and settings.team_critic
        self.critic = ActionCritic(spec, settings, self.central, heads, for_team, context_size=latent_size)
        self.target_critic = self.target_of(self.critic)

    def phases(self) -> list[Phase]:
        s = self.settings
        actor = [self.actor.encoder, self.actor.network, *[self.temperature] * s.learn_alpha]
        return [
            Phase("critic", self.critic_loss, [self.critic], s.critic_lr),
            Phase("actor", self.actor_loss, actor, s.actor_lr),
        ]

    def context(self, rows: Trajectory) -> list[Tensor]:
        """What the critics see of each agent, beside its observation and its action."""
        return []

    def reward(self, batch: Trajectory) -> Tensor:
        return batch.now.team_reward

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 2; with latents and an intrinsic reward, Eq. 22. There is no target actor."""
        rows = batch.now
        with torch.no_grad():
            next_action, log_prob = self.actor.policy(batch.next).squashed_sample()
            next_value = self.target_critic(batch.next.observation, next_action, *self.context(batch.next))
            target = self.returns(batch, self.reward(batch), next_value - self.temperature() * log_prob)
        values = self.critic.each(rows.observation, self.actor.as_vector(rows.action), *self.context(rows))
        return self.td_loss(torch.stack(values), target, rows.valid)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 3 and 23. Every agent's action is drawn afresh, and only agent i's carries gradient into Q_i."""
        rows, alpha = batch.now, self.temperature()
        policy = self.actor.policy(rows)
        action, log_prob = policy.squashed_sample()
        value = self.critic(rows.observation, action.detach(), *self.context(rows), own_action=action)
        if self.critic.for_team:  # or each action would get the gradient of all N agents' terms
            value = value.detach().lerp(value, 1 / self.spec.size)
        loss = alpha * log_prob - value
        if self.settings.learn_alpha:
            shortfall = log_prob.detach() + policy.entropy_aim(self.settings.target_entropy)
            factor = self.temperature.log_factor
            loss = loss - (factor - factor.detach()) * shortfall  # adds α's gradient, and nothing to the loss
        self.record("actor/alpha", alpha)
        self.record("actor/entropy", -log_prob, rows.acting)
        return masked_mean(loss, rows.acting)


class ISAC(MASAC):
    """Independent soft actor-critic: each critic sees only its own agent."""

    Settings, central = SoftSettings, False
