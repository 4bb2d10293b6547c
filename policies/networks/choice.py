"""Which encoder a network gets, and how critics read the state."""

from typing import Any

from torch import Tensor, nn

from rl_service.contract.entities import Entities
from rl_service.contract.specs import TeamSpec
from rl_service.contract.trajectory import Trajectory, joint
from rl_service.policies.networks.encoders import BoardEncoder, Encoder, ImageEncoder, OwnEncoder
from rl_service.policies.networks.entities import EntityEncoder
from rl_service.policies.networks.layers import MLP, RELU_GAIN, NetworkSettings

BOARD_SIDES = range(BoardEncoder.WINDOW, 10)  # for `auto`; larger boards give too many features


def entities_of(spec: TeamSpec, s: NetworkSettings) -> tuple[Entities, ...]:
    return s.entities or spec.entities


def encoder_name(spec: TeamSpec, s: NetworkSettings) -> str:
    if s.encoder != "auto":
        return s.encoder
    if entities_of(spec, s):
        return "entities"
    if spec.turns and spec.grid_shape and all(side in BOARD_SIDES for side in spec.grid_shape[:2]):
        return "board"
    return "image" if spec.image_shape else "flat"


def new_encoder(spec: TeamSpec, s: NetworkSettings) -> Encoder:
    match encoder_name(spec, s):
        case "flat":
            return Encoder(spec)
        case "image":
            return ImageEncoder(spec)
        case "board":
            return BoardEncoder(spec)
        case "entities":
            return EntityEncoder(spec, entities_of(spec, s), s.entity_width)
    return OwnEncoder(spec, s.encoder)


def critic_encoder(spec: TeamSpec, s: Any) -> Encoder:
    return Encoder(spec) if s.flat_critics else new_encoder(spec, s)


class StateEncoder(nn.Module):
    """[1, T, B, size]: the task's state as it is; with none, all agents' encoded observations, or their pool."""

    def __init__(self, spec: TeamSpec, s: Any) -> None:
        super().__init__()
        self.encoder = None if spec.state_size else critic_encoder(spec, s)
        self.size = spec.size * self.encoder.size if self.encoder else spec.state_size
        self.embed = None
        if self.encoder and s.pool_team:
            self.size = s.actor_width
            self.embed = MLP([self.encoder.size], self.size, self.size, depth=0).styled(s, RELU_GAIN)

    def forward(self, rows: Trajectory) -> Tensor:
        if not self.encoder:
            return rows.global_state
        features = self.encoder(rows.observation).features
        return self.embed(features).relu().mean(0, keepdim=True) if self.embed else joint(features)
