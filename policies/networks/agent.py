"""What each agent computes from its own history: action values, logits or a mean action."""

from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory
from rl_service.helpers.settings import setting
from rl_service.policies.networks.choice import critic_encoder, new_encoder
from rl_service.policies.networks.encoders import Encoded, Encoder
from rl_service.policies.networks.layers import NetworkSettings
from rl_service.policies.networks.recurrent import Carry, Network

CRITIC_MEMORY = "critic_memory"


class ActorSettings(NetworkSettings):
    actor_width: int = setting(64, "Units in each hidden layer of an agent's own network", ge=1, le=16384)
    share_weights: bool = setting(True, "All agents use one network; it is told their ids, unless it reads entities")


class HistorySettings(ActorSettings):
    recurrent: bool = setting(False, "Make the last hidden layer a GRU")
    previous_action: bool = setting(True, "An agent also sees its own previous action")


def told_apart(spec: TeamSpec, settings: ActorSettings, encoder: Encoder) -> int:
    """How many agents a torso has weights or ids for."""
    return 1 if encoder.anonymous and settings.share_weights else spec.size


class AgentNetwork(nn.Module):
    """From an agent's observation, previous action and memory to one output per action. `alone`, it is one agent's."""

    def __init__(self, spec: TeamSpec, settings: HistorySettings, width: int, memory: str, alone: bool = False) -> None:
        super().__init__()
        self.encoder = encoder = (critic_encoder if memory == CRITIC_MEMORY else new_encoder)(spec, settings)
        self.context = {"previous_action": spec.action_size} if settings.previous_action else {}
        inputs, outputs = (
            [encoder.size, *[encoder.action_size] * len(self.context)],
            encoder.head_size(spec.action_size),
        )
        agents, remembers = 1 if alone else told_apart(spec, settings, encoder), memory if settings.recurrent else None
        self.network = Network(inputs, width, outputs, agents, settings.share_weights, remembers, settings)
        self.carry_sizes = self.context | self.network.carry_sizes

    def forward(self, observation: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        encoded = self.encoder.forward(observation)
        output, carry = self.network(self._inputs(encoded, carry), carry)
        return self.encoder.head(output, encoded), carry

    def unroll(self, rows: Trajectory) -> Tensor:
        encoded = self.encoder.forward(rows.observation)
        return self.encoder.head(self.network.unroll(self._inputs(encoded, rows.carry), rows), encoded)

    def unroll_in_parts(self, rows: Trajectory) -> tuple[Encoded, Tensor, Tensor]:
        """What the encoder, the torso and the head each give."""
        encoded = self.encoder.forward(rows.observation)
        hidden = self.network.hidden(self._inputs(encoded, rows.carry), rows)
        return encoded, hidden, self.encoder.head(self.network.output(hidden), encoded)

    def _inputs(self, encoded: Encoded, carry: Carry) -> list[Tensor]:
        return [encoded.features, *(self.encoder.action(carry[name], encoded) for name in self.context)]
