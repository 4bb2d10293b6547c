"""Stacked layers: one set of weights per agent, or one for all, run as a single batched matmul.

Activations are kept as [agents, features, samples]. On a CPU that makes the narrow output layers of
reinforcement learning about four times faster than the usual [samples, features].
"""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import field_validator
from torch import Tensor, nn

from rl_service.contract.entities import MAX_LISTS, Entities
from rl_service.helpers.names import match_name
from rl_service.helpers.settings import Settings, setting

RELU_GAIN, OUTPUT_GAIN = 2**0.5, 0.01  # of orthogonal weights
ENCODERS = ("auto", "flat", "entities", "image", "board")


class NetworkSettings(Settings):
    depth: int = setting(2, "Hidden layers of actors and critics", ge=1, le=64)
    layer_norm: bool = setting(False, "Normalise each hidden layer, which keeps values from diverging")
    orthogonal_init: bool = setting(False, "Start from orthogonal weights, and from outputs near zero")
    encoder: str = setting(
        "auto", "flat, entities, image, board or your own module:Class; auto follows what the task declares"
    )
    entities: tuple[Entities, ...] = setting(
        (), "Lists of like things in an observation, in place of those that the task declares", max_length=MAX_LISTS
    )
    entity_width: int = setting(16, "Features that the entity encoder makes of each thing", ge=1, le=4096)
    pool_team: bool = setting(
        False, "Not in the papers: read the whole team as the mean of its agents' embeddings; on for large teams"
    )

    @field_validator("encoder")
    @classmethod
    def _is_an_encoder(cls, name: str) -> str:
        if ":" not in name and not match_name(name, ENCODERS):
            raise ValueError(f"should be {', '.join(ENCODERS)} or module:Class")
        return match_name(name, ENCODERS) or name


def uniform(*shape: int, fan_in: int) -> nn.Parameter:
    """PyTorch's usual initialisation of a linear layer."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))


def columns(values: Tensor) -> Tensor:
    """[N, ..., F] to [N, F, samples]"""
    return values.flatten(1, -2).mT


def rows_like(activations: Tensor, values: Tensor) -> Tensor:
    """[N, F, samples] back to [N, ..., F], with the middle axes of `values`."""
    return activations.mT.unflatten(1, values.shape[1:-1])


class Linear(nn.Module):
    """Several inputs act as their concatenation, but are not copied, and get gradients only if they need them.

    Inputs, weights and biases broadcast along the agent axis. Shared weights with a bias per agent are the same
    as appending a one-hot agent id to the input. An input with fewer samples than the next is repeated for it.
    """

    def __init__(self, inputs: Sequence[int], outputs: int, weight_sets: int, bias_sets: int) -> None:
        super().__init__()
        self.names = [f"weight_{index}" for index in range(len(inputs))]
        for name, size in zip(self.names, inputs, strict=True):
            self.register_parameter(name, uniform(weight_sets, outputs, size, fan_in=sum(inputs)))
        self.bias = uniform(bias_sets, outputs, 1, fan_in=sum(inputs))

    @property
    def weights(self) -> list[Any]:
        """A ParameterList takes longer to index than a layer to run."""
        return [self._parameters[name] for name in self.names]

    @torch.no_grad()
    def make_orthogonal(self, gain: float) -> None:
        """Biases stay random, if no larger than the weights: with none, LayerNorm would hide an input's size."""
        sizes = [weight.shape[-1] for weight in self.weights]
        for one_set in zip(*self.weights, strict=True):
            # In float64, so that learners on unlike processors round to the same weights.
            whole = nn.init.orthogonal_(torch.empty(len(one_set[0]), sum(sizes), dtype=torch.float64), gain)
            torch._foreach_copy_(one_set, whole.split(sizes, 1))
        self.bias.mul_(min(gain, 1))

    def forward(self, *inputs: Tensor) -> Tensor:
        total: Tensor = self.bias
        for weight, values in zip(self.weights, inputs, strict=True):
            product = times(weight, values)
            if total is not self.bias and product.shape[2] != total.shape[2]:
                total = (product.unflatten(2, (-1, total.shape[2])) + total[:, :, None]).flatten(2)
            else:
                total = product + total
        return total


def times(weight: Tensor, values: Tensor) -> Tensor:
    """[N or 1, outputs, inputs] by [N or 1, inputs, samples]. Agents that share weights share one product."""
    if weight.shape[0] > 1:
        return weight.bmm(values.expand(weight.shape[0], -1, -1))
    # Whichever way needs no transposing.
    folded = values.mT.flatten(0, 1).T if values.stride(1) == 1 else values.transpose(0, 1).flatten(1)
    return weight.bmm(folded[None]).squeeze(0).unflatten(1, (values.shape[0], values.shape[2])).transpose(0, 1)


class MLP(nn.Module):
    """ReLU layers, from inputs [N or 1, ..., size] to [N, ..., outputs]. With one agent it serves the team."""

    def __init__(
        self, inputs: Sequence[int], width: int, outputs: int, agents: int = 1, shared: bool = False, depth: int = 2
    ) -> None:
        super().__init__()
        sets, sizes = 1 if shared else agents, [width] * depth + [outputs]
        self.first = Linear(inputs, sizes[0], sets, agents)
        self.rest = nn.ModuleList(Linear([width], size, sets, sets) for size in sizes[1:])
        self.layer_norm = False

    def styled(self, settings: NetworkSettings, output_gain: float = OUTPUT_GAIN) -> Self:
        """With the LayerNorm and the first weights that `settings` ask for."""
        self.layer_norm = settings.layer_norm
        if settings.orthogonal_init:
            layers: list[Any] = [self.first, *self.rest]
            for layer in layers:
                layer.make_orthogonal(output_gain if layer is layers[-1] else RELU_GAIN)
        return self

    @torch.no_grad()
    def shift_output(self, amount: float) -> None:
        last: Any = self.rest[-1]
        last.bias += amount

    def forward(self, *inputs: Tensor) -> Tensor:
        return rows_like(self._through([self.first, *self.rest], inputs), inputs[-1])

    def hidden(self, *inputs: Tensor) -> Tensor:
        """The last hidden layer, from which `output` goes on."""
        return rows_like(self._activated(self._through([self.first, *self.rest][:-1], inputs)), inputs[-1])

    def output(self, hidden: Tensor) -> Tensor:
        return rows_like(self._through([self.rest[-1]], [hidden]), hidden)

    def _through(self, layers: Sequence[Any], inputs: Sequence[Tensor]) -> Tensor:
        activations: Tensor = layers[0].forward(*map(columns, inputs))
        for layer in layers[1:]:
            activations = layer.forward(self._activated(activations))
        return activations

    def _activated(self, activations: Tensor) -> Tensor:
        return (_layer_norm(activations) if self.layer_norm else activations).relu_()


def _layer_norm(activations: Tensor) -> Tensor:
    """With no gain or bias of its own. torch's wants features last, and is slower here even so."""
    centred = activations - activations.mean(1, keepdim=True)
    return centred * ((centred * centred).mean(1, keepdim=True) + 1e-5).rsqrt()
