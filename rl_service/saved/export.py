"""A policy as one ONNX graph: greedy actions for a batch of environments, with all memory passed in and out."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_service.contract.spaces import space_to_json
from rl_service.contract.specs import TeamSpec
from rl_service.helpers.files import FORMAT, atomic_write, strict_json
from rl_service.policies.actors import Actor
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.saved.policy import Policy

EXAMPLE_BATCH = 7  # torch would fix a batch of 0 or 1 into the graph


class OwnActions(nn.Module):
    """`AgentCodec.decode` for a team, as tensor operations: [batch, agents, ...], padded with zeros."""

    low: Tensor
    high: Tensor
    table: Tensor

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        self.discrete, codecs = spec.discrete, list(spec.codecs.values())
        action_spaces: list[Any] = [codec.action_space for codec in codecs]
        if spec.discrete:
            tables = [np.array([np.ravel(codec.decode(i)) for i in range(codec.action_size)]) for codec in codecs]
            table = _padded(tables).long().flatten(0, 1)
            self.register_buffer(
                "table", table[:, 0] if all(isinstance(s, spaces.Discrete) for s in action_spaces) else table
            )
            self.first_rows = torch.arange(spec.size) * spec.action_size
        else:
            self.register_buffer("low", _padded([space.low.ravel() for space in action_spaces]).float())
            self.register_buffer("high", _padded([space.high.ravel() for space in action_spaces]).float())
            self.whole = torch.tensor([[space.dtype.kind != "f"] for space in action_spaces])

    def forward(self, action: Tensor) -> Tensor:
        if self.discrete:
            return self.table[action + self.first_rows]
        scaled = (self.high + self.low) / 2 + action * (self.high - self.low) / 2
        return torch.where(self.whole, scaled.round(), scaled).maximum(self.low).minimum(self.high)


def _padded(parts: list[np.ndarray]) -> Tensor:
    shape: np.ndarray = np.max([part.shape for part in parts], 0)
    return torch.tensor(np.stack([np.pad(part, [(0, gap) for gap in shape - part.shape]) for part in parts]))


class TeamGraph(nn.Module):
    """One actor, with the batch axis first, and its carry as separate tensors."""

    def __init__(self, actor: Actor, prefix: str) -> None:
        super().__init__()
        self.actor, self.own_actions, spec = deepcopy(actor), OwnActions(actor.spec), actor.spec
        self.returned = [name for name in actor.carry_sizes if name != PREVIOUS_REWARD]
        self.inputs = {
            f"{prefix}observation": torch.zeros(EXAMPLE_BATCH, spec.size, spec.observation_size),
            f"{prefix}action_mask": torch.ones(EXAMPLE_BATCH, spec.size, spec.action_size, dtype=torch.bool),
        } | {prefix + name: torch.zeros(EXAMPLE_BATCH, spec.size, size) for name, size in actor.carry_sizes.items()}
        self.state = {prefix + name: f"{prefix}next_{name}" for name in self.returned}
        self.outputs = [f"{prefix}action", *self.state.values()]
        self.exists = _padded([np.ones(codec.action_size, bool) for codec in spec.codecs.values()])
        self.first_action = torch.arange(spec.action_size) == 0

    def forward(self, observation: Tensor, mask: Tensor, *state: Tensor) -> list[Tensor]:
        mask = mask & self.exists
        if self.actor.spec.discrete:  # an idle agent takes its first action, as in training
            mask = mask | (self.first_action & ~mask.any(-1, keepdim=True))
        carry = {name: values.transpose(0, 1) for name, values in zip(self.actor.carry_sizes, state, strict=True)}
        action, carry, _ = self.actor(observation.transpose(0, 1), mask.transpose(0, 1), carry)
        return [self.own_actions(action.transpose(0, 1)), *(carry[name].transpose(0, 1) for name in self.returned)]

    def describe(self) -> dict[str, Any]:
        codecs = self.actor.spec.codecs
        return {
            "agents": list(codecs),
            "decentralised": self.actor.decentralised,
            "inputs": list(self.inputs),
            "outputs": self.outputs,
            "state": self.state,
            "observation_spaces": [space_to_json(codec.observation_space) for codec in codecs.values()],
            "action_spaces": [space_to_json(codec.action_space) for codec in codecs.values()],
        }


class PolicyGraph(nn.Module):
    """Teams side by side. Where there are several, each one's tensors are named `<team>/...`."""

    def __init__(self, actors: dict[str, Actor]) -> None:
        super().__init__()
        self.teams = {team: TeamGraph(actor, f"{team}/" if len(actors) > 1 else "") for team, actor in actors.items()}
        self.graphs = nn.ModuleList(self.teams.values())
        self.inputs = {name: example for graph in self.teams.values() for name, example in graph.inputs.items()}
        self.outputs = [name for graph in self.teams.values() for name in graph.outputs]

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        named = dict(zip(self.inputs, inputs, strict=True))
        return [output for graph in self.teams.values() for output in graph(*(named[name] for name in graph.inputs))]


def export_onnx(policy: Policy, path: str | Path) -> dict[str, Any]:
    """Write `policy`, and return the description that the file's `rl_service` metadata holds."""
    graph, batch = PolicyGraph(policy.actors).eval().requires_grad_(False), torch.export.Dim("batch")
    with _quiet():
        program = torch.onnx.export(
            graph,
            (list(graph.inputs.values()),),
            input_names=list(graph.inputs),
            output_names=graph.outputs,
            dynamic_shapes=([{0: batch}] * len(graph.inputs),),
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    teams = {name: team.describe() for name, team in graph.teams.items()}
    description = {"format": FORMAT, "about": policy.about, "actions": "greedy", "teams": teams}
    onnx.helper.set_model_props(model, {"rl_service": strict_json(description)})
    with atomic_write(Path(path)) as file:
        file.write(model.SerializeToString())
    return description


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
