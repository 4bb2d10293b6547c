"""Multi-agent deep deterministic policy gradient (Lowe et al., 2017)."""

import torch
from torch import Tensor

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.policies.actors import DeterministicActor, ExplorationSettings
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import ActorCritic
from rl_service.policies.networks.agent import HistorySettings
from rl_service.policies.networks.critics import ActionCritic, CriticSettings
from rl_service.policies.settings import SaturationSettings, WindowSettings


class MADDPGSettings(ExplorationSettings, SaturationSettings, CriticSettings, HistorySettings, WindowSettings):
    pass


class MADDPG(ActorCritic):
    """A deterministic actor and a centralised critic for each agent."""

    Settings = MADDPGSettings
    action_kinds = ("continuous",)

    def __init__(self, spec: TeamSpec, settings: MADDPGSettings) -> None:
        super().__init__(spec, settings)
        self.actor = DeterministicActor(spec, settings)
        self.critic = ActionCritic(spec, spec.observation_size, settings, central=True)
        self.target_actor, self.target_critic = self.target_of(self.actor), self.target_of(self.critic)

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 6: next actions come from the target actors, without noise."""
        with torch.no_grad():
            next_value = self.target_critic(batch.next.observation, self.target_actor.greedy_actions(batch)[:, 1:])
            target = self.returns(batch, batch.now.team_reward, next_value, self.settings.td_lambda)
        value = self.critic(batch.now.observation, batch.now.action)
        return self.td_loss(value, target, batch.now.valid)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """Eq. 5: teammates keep their replayed actions."""
        rows = batch.now
        output = self.actor.network.unroll(rows)
        value = self.critic(rows.observation, rows.action, own_action=self.actor.greedy(output, rows.action_mask))
        return self.saturation_loss(output, rows) - masked_mean(value, rows.acting)
