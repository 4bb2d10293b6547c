"""What each agent computes from its own history: action values, logits or a mean action."""

from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.networks.layers import NetworkSettings
from rl_service.policies.networks.recurrent import Carry, Network


class ActorSettings(NetworkSettings):
    actor_width: int = setting(64, "Units in each hidden layer of an agent's own network", ge=1, le=16384)
    share_weights: bool = setting(True, "All agents use one network, and are told apart by their id")


class HistorySettings(ActorSettings):
    recurrent: bool = setting(False, "Make the last hidden layer a GRU")
    previous_action: bool = setting(True, "An agent also sees its own previous action")


class ObservationEncoder(nn.Module):
    """Small shared convolutions for images; other observations pass unchanged."""

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        self.image_shape, self.size = spec.image_shape, spec.observation_size
        if self.image_shape:
            height, width, channels = self.image_shape
            self.convolutions = nn.Sequential(
                nn.Conv2d(channels, 8, 3, stride=2, padding=1), nn.ReLU(),
                nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU(),
            )  # fmt: skip
            self.size = 16 * -(-height // 4) * -(-width // 4)

    def forward(self, observation: Tensor) -> Tensor:
        if not self.image_shape:
            return observation
        images = observation.reshape(-1, *self.image_shape).permute(0, 3, 1, 2)
        return self.convolutions(images).permute(0, 2, 3, 1).reshape(*observation.shape[:-1], self.size)


class AgentNetwork(nn.Module):
    """From an agent's observation, previous action and memory to one output per action."""

    def __init__(self, spec: TeamSpec, settings: HistorySettings, width: int, memory: str) -> None:
        super().__init__()
        self.encoder = ObservationEncoder(spec)
        self.context = {"previous_action": spec.action_size} if settings.previous_action else {}
        inputs = [self.encoder.size, *self.context.values()]
        remembers = memory if settings.recurrent else None
        self.network = Network(inputs, width, spec.action_size, spec.size, settings.share_weights, remembers, settings)
        self.carry_sizes = self.context | self.network.carry_sizes

    def forward(self, observation: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        return self.network(self._inputs(observation, carry), carry)

    def unroll(self, rows: Trajectory) -> Tensor:
        return self.network.unroll(self._inputs(rows.observation, rows.carry), rows)

    def _inputs(self, observation: Tensor, carry: Carry) -> list[Tensor]:
        return [self.encoder.forward(observation), *(carry[name] for name in self.context)]
