"""Critics of actions given as vectors, and of states."""

from functools import reduce
from typing import Any, cast

import torch
from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint, own_first
from rl_service.helpers.settings import Settings, setting
from rl_service.policies.maths.returns import masked_mean
from rl_service.policies.networks.agent import CRITIC_MEMORY, HistorySettings, told_apart
from rl_service.policies.networks.choice import StateEncoder, critic_encoder
from rl_service.policies.networks.encoders import Encoded, Encoder
from rl_service.policies.networks.layers import MLP, RELU_GAIN
from rl_service.policies.networks.recurrent import Network


class CriticSettings(Settings):
    critic_width: int = setting(64, "Units in each hidden layer of a critic", ge=1, le=16384)
    actor_lr: float = setting(1e-3, "The actor's learning rate", gt=0)
    critic_lr: float = setting(1e-3, "The critic's learning rate", gt=0)


class HistoryCriticSettings(CriticSettings, HistorySettings):
    recurrent_critic: bool = setting(True, "Not in the paper: with `recurrent`, the critic has a memory too")


class History(nn.Module):
    """A critic's memory of each agent's observations. Without one, it cannot value what a recurrent actor recalls."""

    def __init__(self, spec: TeamSpec, s: Any) -> None:
        super().__init__()
        self.size = s.critic_width if isinstance(s, HistoryCriticSettings) and s.recurrent and s.recurrent_critic else 0
        if self.size:
            self.encoder = critic_encoder(spec, s)
            self.network = Network([self.encoder.size], self.size, self.size, 1, True, CRITIC_MEMORY, s)
            del self.network.head

    def forward(self, rows: Trajectory, skip: int = 0) -> list[Tensor]:
        """A critic's context, if it has a memory, on all the rows after the first `skip`."""
        if not self.size:
            return []
        return [self.network.hidden([self.encoder(rows.observation).features], rows)[:, skip:]]


class PooledHead(nn.Module):
    """A central critic whose cost is linear in the team: each agent is embedded once, and the team is their mean."""

    def __init__(self, inputs: list[int], outputs: int, owners: int, for_team: bool, s: Any) -> None:
        super().__init__()
        width, self.for_team = s.critic_width, for_team
        self.embed = MLP(inputs, width, width, owners, s.share_weights, depth=0).styled(s, RELU_GAIN)
        views, valuers = (1, 1) if for_team else (2, owners)
        self.rest = MLP([width] * views, width, outputs, valuers, s.share_weights, max(s.depth - 1, 1)).styled(s)

    def forward(self, seen: list[Tensor], own_action: Tensor, action: Tensor) -> Tensor:
        """Agent i's view has its `own_action`, and its teammates' `action`."""
        own = self.embed(*seen, own_action).relu()
        if self.for_team:
            return self.rest(own.mean(0, keepdim=True))
        given = self.embed(*seen, action).relu()
        return self.rest(own, given.mean(0) + (own - given) / len(own))


class ActionCritic(nn.Module):
    """Q_i for each agent: of everyone's observation, context and action if `central`, else of its own.

    With several `heads` it gives their minimum; `each` gives them all. `for_team`, it is one Q, [1, T, B], for all.
    `by_option`, an agent's own choices select among outputs instead of being inputs, so their gradient is exact.
    """

    is_input: Tensor

    def __init__(
        self,
        spec: TeamSpec,
        s: Any,
        central: bool,
        heads: int = 1,
        for_team: bool = False,
        by_option: bool = True,
        context_size: int = 0,
    ) -> None:
        super().__init__()
        self.layout, self.options = spec.actions, spec.actions.choices * by_option
        self.central, self.for_team = central, for_team and not self.options
        self.register_buffer("is_input", (torch.arange(spec.action_size) >= self.options).float(), persistent=False)
        self.encoder = encoder = critic_encoder(spec, s)
        self.history = History(spec, s)
        self.pooled, outputs = central and s.pool_team, 1 + (self.options and encoder.head_size(self.options))
        if self.pooled:
            own = [encoder.size, *filter(None, [context_size, self.history.size]), encoder.action_size]
            parts = own, outputs, told_apart(spec, s, encoder), self.for_team, s
            self.heads = nn.ModuleList(PooledHead(*parts) for _ in range(heads))
            return
        seen, owners = spec.size if central else 1, 1 if self.for_team else told_apart(spec, s, encoder)
        inputs = [seen * (encoder.size + context_size + self.history.size), seen * encoder.action_size]
        sizes = inputs, s.critic_width, outputs
        self.heads = nn.ModuleList(MLP(*sizes, owners, s.share_weights, s.depth).styled(s) for _ in range(heads))

    def each(
        self, observation: Tensor, action: Tensor, *context: Tensor, own_action: Tensor | None = None
    ) -> list[Tensor]:
        """[N, T, B] per head. In agent i's value, `own_action[i]` takes the place of `action[i]`."""
        encoded, taken = self.encoder(observation), action if own_action is None else own_action
        seen = self.encoder.action(taken * self.is_input if self.options else taken, encoded)
        if self.pooled:
            inputs = [encoded.features, *context], seen, self.encoder.action(action, encoded)
            return [self._value(head(*inputs), taken, encoded) for head in self.heads]
        features = torch.cat([encoded.features, *context], -1) if context else encoded.features
        if self.for_team:
            features, seen = joint(features), joint(seen)
        elif self.central:
            others = own_first(self.encoder.action(action, encoded))[..., seen.shape[-1] :]
            features, seen = own_first(features), torch.cat([seen, others], -1)
        return [self._value(head(features, seen), taken, encoded) for head in self.heads]

    def _value(self, output: Tensor, taken: Tensor, encoded: Encoded) -> Tensor:
        if not self.options:
            return output.squeeze(-1)
        by_option = self.encoder.head(output[..., 1:], encoded)
        return output[..., 0] + self.layout.averaging((by_option * taken[..., : self.options]).sum(-1))

    def forward(
        self, observation: Tensor, action: Tensor, *context: Tensor, own_action: Tensor | None = None
    ) -> Tensor:
        return reduce(torch.minimum, self.each(observation, action, *context, own_action=own_action))


class ValueCritic(nn.Module):
    """V(state) for the team if `central`, else V_i(own observation). It learns returns in standardised units."""

    DECAY = 0.99  # of the running statistics, per rollout
    moments: Tensor

    def __init__(self, spec: TeamSpec, s: Any, central: bool) -> None:
        super().__init__()
        self.central = central
        self.encoder: Any = StateEncoder(spec, s) if central else critic_encoder(spec, s)
        agents = 1 if central else told_apart(spec, s, cast(Encoder, self.encoder))
        self.network = MLP([self.encoder.size], s.critic_width, 1, agents, s.share_weights, s.depth).styled(s)
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))  # decayed sums of 1, G and G²

    def forward(self, rows: Trajectory) -> Tensor:
        """[1 or N, T, B], standardised."""
        features = self.encoder(rows) if self.central else self.encoder(rows.observation).features
        return self.network(features).squeeze(-1)

    def value(self, rows: Trajectory) -> Tensor:
        """The same in units of reward."""
        mean, scale = self._statistics()
        return self(rows) * scale + mean

    def standardise(self, returns: Tensor, valid: Tensor) -> Tensor:
        """Add `returns` to the running statistics, and give them in the network's units."""
        moments = torch.stack([masked_mean(returns.double() ** power, valid) for power in range(3)])
        self.moments.mul_(self.DECAY).add_(moments)
        mean, scale = self._statistics()
        return (returns - mean) / scale

    def _statistics(self) -> tuple[Tensor, Tensor]:
        _, mean, square = self.moments / self.moments[0].clamp_min(1)
        return mean.float(), (square - mean.square()).clamp_min(1e-2).sqrt().float()
