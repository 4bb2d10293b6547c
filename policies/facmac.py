"""Factored multi-agent centralised policy gradients (Peng et al., 2021)."""

import torch
from torch import Tensor, nn

from rl_service.contract.actions import EVERY_KIND
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import ExplorationSettings
from rl_service.policies.maddpg import differentiable_actor, fresh_actions
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import ActorCritic
from rl_service.policies.networks.critics import ActionCritic, HistoryCriticSettings
from rl_service.policies.networks.mixers import MixerSettings, MonotonicMixer
from rl_service.policies.settings import SaturationSettings, WindowSettings


class FACMACSettings(MixerSettings, ExplorationSettings, SaturationSettings, HistoryCriticSettings, WindowSettings):
    value_per_action: bool = setting(
        False, "Not in the paper: Q_i has an output for each discrete action, so its gradient compares them exactly"
    )


class FactoredCritic(nn.Module):
    """Q_tot: QMIX's mixer over each agent's Q_i(own observation, own action)."""

    def __init__(self, spec: TeamSpec, s: FACMACSettings) -> None:
        super().__init__()
        self.utilities = ActionCritic(spec, s, central=False, by_option=s.value_per_action)
        self.mixer = MonotonicMixer(spec, s)

    def forward(self, rows: Trajectory, action: Tensor, *history: Tensor) -> Tensor:
        return self.mixer(self.utilities(rows.observation, action, *history), self.mixer.state(rows))


class FACMAC(ActorCritic):
    """All agents' actors climb one factored critic together."""

    Settings = FACMACSettings
    action_kinds = EVERY_KIND
    searched = ("actor_lr", "critic_lr", "tau", "gamma", "td_lambda")

    def __init__(self, spec: TeamSpec, settings: FACMACSettings) -> None:
        super().__init__(spec, settings)
        self.actor = differentiable_actor(spec, settings)
        self.critic = FactoredCritic(spec, settings)
        self.target_actor, self.target_critic = self.target_of(self.actor), self.target_of(self.critic)

    def critic_loss(self, batch: Trajectory) -> Tensor:
        rows = batch.now
        with torch.no_grad():
            next_action = self.actor.as_vector(self.target_actor.greedy_actions(batch)[:, 1:])
            next_value = self.target_critic(batch.next, next_action, *self.target_critic.utilities.history(batch, 1))
            target = self.returns(batch, rows.team_reward, next_value, self.settings.td_lambda)
        value = self.critic(rows, self.actor.as_vector(rows.action), *self.critic.utilities.history(rows))
        return self.td_loss(value, target, rows.valid)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """Every agent's action is drawn afresh."""
        rows = batch.now
        output, action = fresh_actions(self, rows)
        value = self.critic(rows, action, *self.critic.utilities.history(rows))
        return self.saturation_loss(output, rows) - masked_mean(value, rows.valid)
