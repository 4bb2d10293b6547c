"""A network is an encoder, a torso and a head. The encoder turns each agent's observation into features."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError
from rl_service.helpers.names import import_object
from rl_service.policies.networks.layers import Linear, columns, rows_like


class Encoded(NamedTuple):
    features: Tensor  # [N, ..., size]
    targets: Sequence[Tensor] = ()  # [N, ..., width × things]: the embeddings of each list that actions aim at

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return type(self)(change(self.features), [*map(change, self.targets)])


class Encoder(nn.Module):
    """The flat one, which leaves everything as it is. All agents that use an encoder share its weights."""

    anonymous = False  # agents that share a torso are given no id

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        self.size, self.action_size = spec.observation_size, spec.action_size

    def forward(self, observation: Tensor) -> Encoded:
        return Encoded(observation)

    def action(self, action: Tensor, encoded: Encoded) -> Tensor:
        """An action vector as a torso's input, of `action_size`."""
        return action

    def head_size(self, outputs: int) -> int:
        """What a torso must give for `head` to make this many outputs, which begin with one for each option."""
        return outputs

    def head(self, output: Tensor, encoded: Encoded) -> Tensor:
        return output


class ImageEncoder(Encoder):
    """Two small convolutions."""

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__(spec)
        if not spec.image_shape:
            raise InputError("training.encoder: image needs every agent to see an image of the same shape")
        self.image_shape = height, width, channels = spec.image_shape
        self.convolutions = nn.Sequential(
            nn.Conv2d(channels, 8, 3, stride=2, padding=1), nn.ReLU(),
            nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.ReLU(),
        )  # fmt: skip
        self.size = 16 * -(-height // 4) * -(-width // 4)

    def forward(self, observation: Tensor) -> Encoded:
        images = observation.reshape(-1, *self.image_shape).permute(0, 3, 1, 2)
        return Encoded(self.convolutions(images).permute(0, 2, 3, 1).reshape(*observation.shape[:-1], self.size))


class BoardEncoder(Encoder):
    """One layer reads every window of a board, so that a pattern that is learned in one place is known in all."""

    WINDOW, FILTERS = 4, 64
    windows: Tensor

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__(spec)
        if not spec.grid_shape or min(spec.grid_shape[:2]) < self.WINDOW:
            raise InputError(
                "training.encoder: board needs every agent to see [rows, columns, planes], of 4 × 4 or more"
            )
        cells = torch.arange(spec.observation_size).view(spec.grid_shape)
        windows = cells.unfold(0, self.WINDOW, 1).unfold(1, self.WINDOW, 1).flatten(2).flatten(0, 1).T
        self.register_buffer("windows", windows.contiguous(), persistent=False)  # [values in one, windows]
        self.layer, self.size = Linear([len(windows)], self.FILTERS, 1, 1), self.FILTERS * windows.shape[1]

    def forward(self, observation: Tensor) -> Encoded:
        values = columns(observation).contiguous().index_select(1, self.windows.flatten())
        features = self.layer.forward(values.unflatten(1, self.windows.shape).flatten(2)).relu_()
        return Encoded(rows_like(features.unflatten(2, (self.windows.shape[1], -1)).flatten(1, 2), observation))


class OwnEncoder(Encoder):
    """A user's module, built from the team's spec, that takes [rows, observation size] to [rows, features]."""

    def __init__(self, spec: TeamSpec, reference: str) -> None:
        super().__init__(spec)
        kind = import_object(reference, "training.encoder")
        if not (isinstance(kind, type) and issubclass(kind, nn.Module)):
            raise InputError(f"training.encoder: '{reference}' should be a subclass of torch.nn.Module")
        shape = f"[rows, {spec.observation_size}]"
        try:
            self.module = kind(spec).eval()
            with torch.no_grad():
                trial = self.module(torch.zeros(3, spec.observation_size))
        except Exception as error:
            raise InputError(
                f"training.encoder: {reference} is built as {kind.__name__}(spec), and called on {shape}; "
                f"that raised {type(error).__name__}: {error}"
            ) from error
        if not isinstance(trial, Tensor) or trial.ndim != 2 or len(trial) != 3:
            raise InputError(f"training.encoder: {reference} should take {shape} to one tensor, [rows, features]")
        self.size = trial.shape[1]

    def forward(self, observation: Tensor) -> Encoded:
        # Dropout and batch statistics belong to updates, and not to play, targets or exports.
        self.module.train(torch.is_grad_enabled() and any(part.requires_grad for part in self.parameters()))
        return Encoded(self.module(observation.flatten(0, -2)).reshape(*observation.shape[:-1], self.size))
