"""Multi-actor attention-critic (Iqbal and Sha, 2019): discrete soft actor-critic, the MRRC paper's "MASAC"."""

from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from rl_service.contract.actions import CHOICE_KINDS
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.actors import StochasticActor
from rl_service.policies.maths.distributions import ILLEGAL, pick
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.method import ActorCritic
from rl_service.policies.networks.choice import critic_encoder
from rl_service.policies.networks.critics import History, HistoryCriticSettings
from rl_service.policies.networks.layers import MLP
from rl_service.policies.settings import SaturationSettings, WindowSettings


class MAACSettings(SaturationSettings, HistoryCriticSettings, WindowSettings):
    alpha: float = setting(0.01, "The entropy temperature α", ge=0)
    attention_heads: int = setting(4, "Heads of the critic's attention", ge=1)

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.critic_width % self.attention_heads:
            raise ValueError("attention_heads should divide critic_width")
        return self


class AttentionCritic(nn.Module):
    """Q_i for each of agent i's actions, from its observation and its attention over teammates and their actions."""

    def __init__(self, spec: TeamSpec, s: MAACSettings) -> None:
        super().__init__()
        width, agents, self.heads = s.critic_width, spec.size, s.attention_heads
        self.layout = spec.actions
        self.encoder = encoder = critic_encoder(spec, s)
        self.history = History(spec, s)
        seen = [encoder.size, self.history.size] if self.history.size else [encoder.size]
        self.own = MLP(seen, width, width, agents, s.share_weights, depth=0)
        self.other = MLP([*seen, encoder.action_size], width, width, agents, s.share_weights, depth=0)
        self.query, self.key, self.value = (MLP([width], width, width, depth=0) for _ in range(3))
        outputs = encoder.head_size(spec.action_size)
        self.output = MLP([width, width], width, outputs, agents, s.share_weights, s.depth - 1).styled(s)

    def forward(self, rows: Trajectory, action: Tensor, *history: Tensor) -> Tensor:
        encoded = self.encoder(rows.observation)
        own = self.own(encoded.features, *history).relu()
        other = self.other(encoded.features, *history, self.encoder.action(action, encoded)).relu()

        def by_head(values: Tensor) -> Tensor:  # [T, B, heads, N, size]
            return values.unflatten(-1, (self.heads, -1)).movedim(0, -2)

        query, key, value = by_head(self.query(own)), by_head(self.key(other)), by_head(self.value(other).relu())
        is_self = torch.eye(len(own), dtype=torch.bool, device=own.device)
        visible = ~is_self & rows.alive.movedim(0, -1)[:, :, None, None]  # [T, B, 1, N, teammates]
        scores = query / query.shape[-1] ** 0.5 @ key.mT
        weights = torch.where(visible, scores, ILLEGAL).softmax(-1) * visible
        attended = (weights @ value).movedim(-2, 0).flatten(-2)
        return self.layout.averaging(self.encoder.head(self.output(own, attended), encoded))


class MAAC(ActorCritic):
    """Soft actor-critic for discrete actions, with an attention critic."""

    Settings = MAACSettings
    action_kinds = CHOICE_KINDS
    searched = ("actor_lr", "critic_lr", "tau", "gamma", "alpha")

    def __init__(self, spec: TeamSpec, settings: MAACSettings) -> None:
        super().__init__(spec, settings)
        self.actor, self.critic = StochasticActor(spec, settings), AttentionCritic(spec, settings)
        self.target_policy, self.target_critic = self.target_of(self.actor.network), self.target_of(self.critic)

    def critic_loss(self, batch: Trajectory) -> Tensor:
        """Teammates' next actions are sampled from the target policies; an agent's own are summed over."""
        s, rows = self.settings, batch.now
        with torch.no_grad():
            policy = self.target_policy.distribution(self.target_policy.unroll(batch)[:, 1:], batch.next.action_mask)
            values = self.target_critic(
                batch.next, self.actor.as_vector(policy.sample()), *self.target_critic.history(batch, 1)
            )
            # Paid like a reward, since a λ-return that runs on through a step does not use that step's value.
            bonus = s.gamma * s.alpha * policy.entropy() * ~rows.terminated
            target = self.returns(batch, rows.team_reward + bonus, policy.expectation(values), s.td_lambda)
        value = pick(self.critic(rows, self.actor.as_vector(rows.action), *self.critic.history(rows)), rows.action)
        return self.td_loss(value, target, rows.valid)

    def actor_loss(self, batch: Trajectory) -> Tensor:
        """The paper's policy gradient with its counterfactual baseline, in expectation over the agent's own action."""
        rows = batch.now
        policy = self.actor.network.policy(rows)
        with torch.no_grad():
            values = self.critic(rows, self.actor.as_vector(policy.sample()), *self.critic.history(rows))
        entropy = masked_mean(policy.entropy(), rows.acting)
        self.record("actor/entropy", entropy)
        objective = masked_mean(policy.expectation(values), rows.acting) + self.settings.alpha * entropy
        return self.saturation_loss(policy.logits, rows) - objective
