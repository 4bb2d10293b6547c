"""Multi-agent deep deterministic policy gradient (Lowe et al., 2017)."""

import torch
from torch import Tensor

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.policies.actors import Actor, DeterministicActor, ExplorationSettings, StochasticActor
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import ActorCritic, Method
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.critics import ActionCritic, HistoryCriticSettings
from rl_service.policies.settings import SaturationSettings, WindowSettings


class MADDPGSettings(ExplorationSettings, SaturationSettings, HistoryCriticSettings, WindowSettings):
    pass


def differentiable_actor(spec: TeamSpec, settings: HistorySettings) -> Actor:
    return (StochasticActor if spec.actions.branches else DeterministicActor)(spec, settings)


def fresh_actions(method: Method, rows: Trajectory) -> tuple[Tensor, Tensor]:
    """The actor's outputs, and actions for a critic; choices go through a straight-through Gumbel-Softmax."""
    output = method.actor.network.unroll(rows)
    if not method.actor.stochastic:
        return output, method.actor.greedy(output, rows.action_mask)
    policy = method.actor.network.distribution(output, rows.action_mask)
    method.record("actor/entropy", policy.entropy(), rows.acting)
    return output, policy.straight_through()


class MADDPG(ActorCritic):
    """A deterministic actor and a centralised critic for each agent."""

    Settings = MADDPGSettings
    action_kinds = ("continuous", "hybrid", *CHOICE_KINDS)
    searched = ("actor_lr", "critic_lr", "tau", "gamma", "exploration_end")

    def __init__(self, spec: TeamSpec, settings: MADDPGSettings) -> None:
        super().__init__(spec, settings)
        self.actor = differentiable_actor(spec, settings)
        self.critic = ActionCritic(spec, settings, central=True)
        self.target_actor, self.target_critic = self.target_of(self.actor), self.target_of(self.critic)

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 6: next actions come from the target actors, without noise."""
        rows = batch.now
        with torch.no_grad():
            next_action = self.actor.as_vector(self.target_actor.greedy_actions(batch)[:, 1:])
            next_value = self.target_critic(batch.next.observation, next_action, *self.target_critic.history(batch, 1))
            target = self.returns(batch, rows.team_reward, next_value, self.settings.td_lambda)
        value = self.critic(rows.observation, self.actor.as_vector(rows.action), *self.critic.history(rows))
        return self.td_loss(value, target, rows.valid)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 5: teammates keep their replayed actions."""
        rows = batch.now
        output, action = fresh_actions(self, rows)
        replayed = self.actor.as_vector(rows.action)
        value = self.critic(rows.observation, replayed, *self.critic.history(rows), own_action=action)
        return self.saturation_loss(output, rows) - masked_mean(value, rows.acting)
