"""A network that may have a memory."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rl_service.policies.networks.layers import MLP, uniform
from rl_service.trajectory import Trajectory

Carry = dict[str, Tensor]


class GRU(nn.Module):
    """PyTorch's GRU equations, with weights per agent or shared, and a state that resets between episodes."""

    def __init__(self, width: int, weight_sets: int) -> None:
        super().__init__()
        self.input_weight = uniform(weight_sets, width, 3 * width, fan_in=width)
        self.input_bias = uniform(weight_sets, 1, 3 * width, fan_in=width)
        self.state_weight = uniform(weight_sets, width, 3 * width, fan_in=width)
        self.state_bias = uniform(weight_sets, 1, 3 * width, fan_in=width)

    def forward(self, inputs: Tensor, state: Tensor, starts: Tensor | None = None) -> Tensor:
        """Inputs [N, T, B, width], the first state [N, B, width] and `starts` [T, B], to states [N, T, B, width]."""
        agents, steps, _, width = inputs.shape
        sets = self.input_weight.shape[0]

        def time_first(values: Tensor) -> Tensor:  # agents that share weights form one batch
            return values.unflatten(0, (sets, -1)).transpose(1, 2).reshape(sets, steps, -1, values.shape[-1])

        driven = torch.baddbmm(self.input_bias, time_first(inputs).flatten(1, 2), self.input_weight)
        keep = None if starts is None else time_first((~starts).float().expand(agents, -1, -1)[..., None])
        state, states = state.reshape(sets, -1, width), []
        for t, step in enumerate(driven.unflatten(1, (steps, -1)).unbind(1)):
            if keep is not None:
                state = state * keep[:, t]
            driven_gates, driven_new = step.split([2 * width, width], -1)
            gates, new = torch.baddbmm(self.state_bias, state, self.state_weight).split([2 * width, width], -1)
            reset, update = (driven_gates + gates).sigmoid_().chunk(2, -1)
            state = torch.lerp(torch.addcmul(driven_new, reset, new).tanh_(), state, update)
            states.append(state.view(agents, -1, width))
        return torch.stack(states, 1)


class Network(nn.Module):
    """Two hidden layers for each agent. With a `memory` name the second is a GRU, whose state is that carry entry."""

    def __init__(
        self, inputs: Sequence[int], width: int, outputs: int, agents: int, shared: bool, memory: str | None
    ) -> None:
        super().__init__()
        self.memory = memory
        self.carry_sizes = {memory: width} if memory else {}
        if memory:
            self.body = MLP(inputs, width, width, agents, shared, depth=0)
            self.gru = GRU(width, 1 if shared else agents)
            self.head = MLP([width], width, outputs, 1 if shared else agents, depth=0)
        else:
            self.body = MLP(inputs, width, outputs, agents, shared)

    def forward(self, inputs: Sequence[Tensor], carry: Carry) -> tuple[Tensor, Carry]:
        """One step: inputs [N, B, size] to the output, and this network's part of the next carry."""
        if not self.memory:
            return self.body(*inputs), {}
        state = self.gru(self.body(*inputs).relu()[:, None], carry[self.memory])[:, 0]
        return self.head(state), {self.memory: state}

    def unroll(self, inputs: Sequence[Tensor], rows: Trajectory) -> Tensor:
        """All rows: inputs [N, T, B, size] to outputs [N, T, B, outputs].

        Memory starts from the carry stored with the first row. A critic's was never stored, so it starts empty.
        """
        if not self.memory:
            return self.body(*inputs)
        features = self.body(*inputs).relu()
        first = rows.carry[self.memory][:, 0] if self.memory in rows.carry else torch.zeros_like(features[:, 0])
        return self.head(self.gru(features, first, rows.starts))
