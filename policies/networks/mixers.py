"""Mixers: from each agent's utility [N, T, B] and the state to the team's value [T, B].

Each one's `state(rows)` gives the state, [1, T, B, S], as it reads it.
"""

from torch import Tensor, nn
from torch.nn.functional import elu

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.networks.choice import StateEncoder
from rl_service.policies.networks.layers import MLP, NetworkSettings


class HypernetworkSettings(NetworkSettings):
    hypernetwork_width: int = setting(64, "Hidden units of the networks that make the mixer's weights", ge=1, le=16384)


class MixerSettings(HypernetworkSettings):
    mixer_width: int = setting(32, "Hidden units of the mixer", ge=1, le=16384)


class SumMixer(nn.Module):
    """VDN's."""

    def state(self, rows: Trajectory) -> Tensor:
        return rows.state[None]

    def forward(self, utility: Tensor, state: Tensor) -> Tensor:
        return utility.sum(0)


class MonotonicMixer(nn.Module):
    """QMIX's: a two-layer network whose weights come from the state. Weights are non-negative; biases are free."""

    def __init__(self, spec: TeamSpec, settings: MixerSettings) -> None:
        super().__init__()
        self.state = StateEncoder(spec, settings)
        state, hyper, width = [self.state.size], settings.hypernetwork_width, settings.mixer_width
        self.first_weight = MLP(state, hyper, spec.size * width, depth=1).styled(settings)
        self.first_bias = MLP(state, hyper, width, depth=0).styled(settings)
        self.second_weight = MLP(state, hyper, width, depth=1).styled(settings)
        self.second_bias = MLP(state, width, 1, depth=1).styled(settings)
        if settings.orthogonal_init:  # it starts as VDN's sum; from random weights, the utilities often drift away
            self.first_weight.shift_output(width**-0.5)
            self.second_weight.shift_output(width**-0.5)

    def forward(self, utility: Tensor, state: Tensor) -> Tensor:
        def generate(network: MLP) -> Tensor:  # [outputs, T, B]
            return network(state).squeeze(0).movedim(-1, 0)

        weight = generate(self.first_weight).abs().unflatten(0, (len(utility), -1))
        hidden = elu((weight * utility[:, None]).sum(0) + generate(self.first_bias))
        return (generate(self.second_weight).abs() * hidden).sum(0) + generate(self.second_bias).squeeze(0)


class LinearMixer(nn.Module):
    """MRRC's: Q_tot = Σ |m_i(s)| Q_i + b(s). Gives the weights [N, T, B] and the bias [T, B]."""

    def __init__(self, spec: TeamSpec, settings: HypernetworkSettings) -> None:
        super().__init__()
        self.state = StateEncoder(spec, settings)
        self.weight = MLP([self.state.size], settings.hypernetwork_width, spec.size, depth=1).styled(settings)
        self.bias = MLP([self.state.size], settings.hypernetwork_width, 1, depth=1).styled(settings)
        if settings.orthogonal_init:
            self.weight.shift_output(1)
        # Or a step of shared weights would move Q_tot N times as far.
        self.unit = 1 / spec.size if settings.pool_team else 1

    def forward(self, state: Tensor) -> tuple[Tensor, Tensor]:
        return self.unit * self.weight(state).squeeze(0).movedim(-1, 0).abs(), self.bias(state).squeeze((0, -1))
