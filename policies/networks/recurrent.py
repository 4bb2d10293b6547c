"""A network that may have a memory."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from rl_service.contract.trajectory import Trajectory
from rl_service.policies.networks.layers import MLP, RELU_GAIN, NetworkSettings, uniform

Carry = dict[str, Tensor]
SPAN = 16  # steps that pass through all the layers together; more would not fit the cache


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
        sets, width, _ = self.input_weight.shape
        agents, steps, sequences, _ = inputs.shape

        def as_columns(values: Tensor) -> Tensor:  # [sets, width, T, agents that share weights × B]
            return values.unflatten(0, (sets, -1)).permute(0, 4, 2, 1, 3).flatten(3)

        def gates_and_new(parameter: Tensor) -> Sequence[Tensor]:
            return parameter.mT.split([2 * width, width], 1)

        def for_each_step(bias: Tensor, weight: Tensor) -> Sequence[Tensor]:
            return (weight.bmm(columns) + bias).unflatten(2, (steps, -1)).unbind(2)

        columns = as_columns(inputs).flatten(2)
        input_gates, input_new = gates_and_new(self.input_weight)
        state_gates, state_new = gates_and_new(self.state_weight)
        driven_gates = for_each_step(gates_and_new(self.input_bias + self.state_bias)[0], input_gates)
        driven_new = for_each_step(gates_and_new(self.input_bias)[1], input_new)
        new_bias = gates_and_new(self.state_bias)[1]
        keep = None if starts is None else (~starts).float().repeat(1, agents // sets)

        state, states = as_columns(state[:, None]).squeeze(2), []
        for t in range(steps):
            state = state if keep is None else state * keep[t]
            reset, update = (state_gates.bmm(state) + driven_gates[t]).sigmoid().chunk(2, 1)
            new = torch.addcmul(driven_new[t], reset, state_new.bmm(state) + new_bias).tanh()
            state = torch.addcmul(new, update, state - new)
            states.append(state.unflatten(2, (-1, sequences)))
        return torch.stack(states, 3).permute(0, 2, 3, 4, 1).flatten(0, 1)


class Network(nn.Module):
    """Hidden layers for each agent. With a `memory` name the last is a GRU, whose state is that carry entry."""

    def __init__(
        self,
        inputs: Sequence[int],
        width: int,
        outputs: int,
        agents: int,
        shared: bool,
        memory: str | None,
        s: NetworkSettings,
    ) -> None:
        super().__init__()
        self.memory = memory
        self.carry_sizes = {memory: width} if memory else {}
        if memory:
            self.body = MLP(inputs, width, width, agents, shared, max(s.depth - 2, 0)).styled(s, RELU_GAIN)
            self.gru = GRU(width, 1 if shared else agents)
            self.head = MLP([width], width, outputs, 1 if shared else agents, depth=0).styled(s)
        else:
            self.body = MLP(inputs, width, outputs, agents, shared, s.depth).styled(s)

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
        return torch.cat([self.head(states).movedim(-1, 1) for states in self._spans(inputs, rows)], 2).movedim(1, -1)

    def hidden(self, inputs: Sequence[Tensor], rows: Trajectory) -> Tensor:
        """As `unroll`, but only as far as the last hidden layer, from which `output` goes on."""
        return torch.cat([*self._spans(inputs, rows)], 1) if self.memory else self.body.hidden(*inputs)

    def output(self, hidden: Tensor) -> Tensor:
        return self.head(hidden) if self.memory else self.body.output(hidden)

    def _spans(self, inputs: Sequence[Tensor], rows: Trajectory) -> Iterator[Tensor]:
        state = rows.carry[self.memory][:, 0] if self.memory in rows.carry else None
        for starts, *parts in zip(rows.starts.split(SPAN), *(values.split(SPAN, 1) for values in inputs), strict=True):
            features = self.body(*parts).relu()
            states = self.gru(features, torch.zeros_like(features[:, 0]) if state is None else state, starts)
            state = states[:, -1]
            yield states
