"""MRRC's two critics of the team reward, for discrete actions."""

from typing import Any, NamedTuple

from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, own_first
from rl_service.policies.networks.agent import CRITIC_MEMORY, AgentNetwork
from rl_service.policies.networks.choice import StateEncoder, critic_encoder
from rl_service.policies.networks.layers import MLP
from rl_service.policies.networks.mixers import LinearMixer


class TeamValues(NamedTuple):
    """The team's value for each action of each agent, with its teammates' actions held fixed."""

    by_action: Tensor  # [N, T, B, A], up to a constant per agent
    bias: Tensor | None  # [T, B] if the agents' parts add up to Q_tot; None if each is all of it

    def total(self, choice: Tensor) -> Tensor:
        """Q_tot for one-hot actions, or its mean under probabilities: [1, T, B], or each agent's estimate."""
        parts = (self.by_action * choice).sum(-1)
        return parts if self.bias is None else parts.sum(0, keepdim=True) + self.bias


class MixedCritic(nn.Module):
    """Eq. 9: Q_tot = Σ |m_i(s)| Q_i + b(s)."""

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__()
        self.utilities = AgentNetwork(spec, settings, settings.critic_width, CRITIC_MEMORY)
        self.mixer, self.layout = LinearMixer(spec, settings), spec.actions

    def forward(self, rows: Trajectory, choice: Tensor) -> TeamValues:
        weight, bias = self.mixer(self.mixer.state(rows))
        return TeamValues(self.layout.averaging(self.utilities.unroll(rows)) * weight[..., None], bias)


class CounterfactualCritic(nn.Module):
    """One Q(s, joint action) with no mixer. As in COMA, a pass for each agent gives all that agent's alternatives."""

    def __init__(self, spec: TeamSpec, settings: Any) -> None:
        super().__init__()
        self.state, self.encoder = StateEncoder(spec, settings), critic_encoder(spec, settings)
        inputs = [self.state.size, self.encoder.size, (spec.size - 1) * self.encoder.action_size]
        outputs = self.encoder.head_size(spec.action_size)
        self.network = MLP(inputs, settings.critic_width, outputs, spec.size, True, settings.depth).styled(settings)
        self.layout = spec.actions

    def forward(self, rows: Trajectory, choice: Tensor) -> TeamValues:
        encoded = self.encoder(rows.observation)
        others = own_first(self.encoder.action(choice, encoded))[..., self.encoder.action_size :]
        output = self.network(self.state(rows), encoded.features, others)
        return TeamValues(self.layout.averaging(self.encoder.head(output, encoded)), None)
