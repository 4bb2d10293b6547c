"""Stacked layers: one set of weights per agent, or one for all, run as a single batched matmul.

Activations are kept as [agents, features, samples]. On a CPU that makes the narrow output layers of
reinforcement learning about four times faster than the usual [samples, features].
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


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
    as appending a one-hot agent id to the input.
    """

    def __init__(self, inputs: Sequence[int], outputs: int, weight_sets: int, bias_sets: int) -> None:
        super().__init__()
        self.weights = [uniform(weight_sets, outputs, size, fan_in=sum(inputs)) for size in inputs]
        for index, weight in enumerate(self.weights):  # a ParameterList takes longer to index than a layer to run
            self.register_parameter(f"weight_{index}", weight)
        self.bias = uniform(bias_sets, outputs, 1, fan_in=sum(inputs))

    def forward(self, *inputs: Tensor) -> Tensor:
        total: Tensor = self.bias
        for weight, values in zip(self.weights, inputs, strict=True):
            agents = max(weight.shape[0], values.shape[0])  # 1 if both are the whole team's
            total = _for_each(weight, agents).bmm(_for_each(values, agents)) + total
        return total


def _for_each(values: Tensor, agents: int) -> Tensor:
    return values if values.shape[0] == agents else values.expand(agents, -1, -1)


class MLP(nn.Module):
    """ReLU layers, from inputs [N or 1, ..., size] to [N, ..., outputs]. With one agent it serves the team."""

    def __init__(
        self, inputs: Sequence[int], width: int, outputs: int, agents: int = 1, shared: bool = False, depth: int = 2
    ) -> None:
        super().__init__()
        sets, sizes = 1 if shared else agents, [width] * depth + [outputs]
        self.first = Linear(inputs, sizes[0], sets, agents)
        self.rest = nn.ModuleList(Linear([width], size, sets, sets) for size in sizes[1:])

    def forward(self, *inputs: Tensor) -> Tensor:
        activations = self.first.forward(*map(columns, inputs))
        for layer in self.rest:
            activations = layer.forward(activations.relu_())
        return rows_like(activations, inputs[0])
