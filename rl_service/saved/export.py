"""A policy as one ONNX graph: greedy actions for a batch of environments, with all memory passed in and out."""

import logging
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from itertools import count, islice
from pathlib import Path
from typing import Any

import onnx
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rl_service.contract.actions import ActionCodec, digits_of
from rl_service.contract.spaces import space_to_json
from rl_service.contract.specs import TeamSpec
from rl_service.helpers.files import FORMAT, atomic_write, strict_json
from rl_service.policies.actors import Actor
from rl_service.policies.inputs import PREVIOUS_REWARD
from rl_service.saved.policy import Policy
from rl_service.saved.resizing import for_one_agent

EXAMPLE_BATCH, EXAMPLE_TEAM = 7, 11  # torch would fix a size of 0 or 1 into the graph


class OwnActions(nn.Module):
    """`ActionCodec.decode` for a team, as tensor operations: [batch, agents, ...], flattened and padded with zeros."""

    def __init__(self, spec: TeamSpec) -> None:
        super().__init__()
        rows = [list(_sources(codec.actions, spec.actions.branches)) for codec in spec.codecs.values()]
        table = torch.tensor(
            [row + [(0, 1, 1, 0, 0, 1)] * (max(map(len, rows)) - len(row)) for row in rows], dtype=torch.float64
        )
        self.source, self.stride, self.count = table[..., :3].long().unbind(-1)
        self.low, self.high, self.whole = table[..., 3], table[..., 4], table[..., 5] > 0
        self.layout, shapes = spec.actions, [codec.action_space for codec in spec.codecs.values()]
        self.is_scalar = all(isinstance(space, spaces.Discrete) for space in shapes)
        alike = isinstance(shapes[0], spaces.Tuple | spaces.Dict) and all(space == shapes[0] for space in shapes)
        self.leaves = spec.codecs[spec.agents[0]].actions.leaves if alike else {}

    def forward(self, action: Tensor) -> list[Tensor]:
        """The whole, then each part of a Tuple or a Dict in its own shape."""
        action = action if action.ndim == 3 else action[..., None]
        action = action.gather(2, self.source.expand(*action.shape[:2], -1))
        flat = action.long() // self.stride % self.count + self.low.long()
        if self.layout.dials:
            low, high = self.low.float(), self.high.float()
            scaled = (high + low) / 2 + action * (high - low) / 2
            dials = torch.where(self.whole, scaled.round(), scaled).maximum(low).minimum(high)
            flat = torch.where(self.source < self.layout.branches, flat.float(), dials)
        outputs, first = [flat[..., 0] if self.is_scalar else flat], 0
        for leaf in self.leaves.values():
            part = flat[..., first : (first := first + math.prod(leaf.shape))].reshape(*flat.shape[:2], *leaf.shape)
            outputs.append(part.clone() if leaf.dtype.kind == "f" else part.long().clone())
        return outputs


def _sources(codec: ActionCodec, branches: int) -> Iterator[tuple[float, ...]]:
    """For each number in an agent's action: its component, stride and count, its bounds, and if it is whole."""
    digits, dials = count(), count()
    for leaf in codec.leaves.values():
        for options, start in zip(*digits_of(leaf), strict=True):
            digit = next(digits)
            place = (0, math.prod(codec.digits[digit + 1 :])) if codec.is_joint else (digit, 1)
            yield *place, int(options), int(start), 0, 1
        for dial in islice(dials, math.prod(leaf.shape) if isinstance(leaf, spaces.Box) else 0):
            yield branches + dial, 1, 1, codec.low[dial], codec.high[dial], leaf.dtype.kind != "f"


class TeamGraph(nn.Module):
    """One actor, with the batch axis first, and its carry as separate tensors."""

    def __init__(self, actor: Actor, prefix: str, any_agents: bool) -> None:
        super().__init__()
        self.trained = actor.spec
        agents = EXAMPLE_TEAM if any_agents else actor.spec.size
        actor = for_one_agent(actor) if any_agents else actor  # whose tables broadcast to any number
        self.actor, self.own_actions, spec = deepcopy(actor), OwnActions(actor.spec), actor.spec
        self.returned = [name for name in actor.carry_sizes if name != PREVIOUS_REWARD]
        self.inputs = {
            f"{prefix}observation": torch.zeros(EXAMPLE_BATCH, agents, spec.observation_size),
            f"{prefix}action_mask": torch.ones(EXAMPLE_BATCH, agents, spec.action_size, dtype=torch.bool),
        } | {prefix + name: torch.zeros(EXAMPLE_BATCH, agents, size) for name, size in actor.carry_sizes.items()}
        self.state = {prefix + name: f"{prefix}next_{name}" for name in self.returned}
        self.outputs = [*(f"{prefix}action{path}" for path in ["", *self.own_actions.leaves]), *self.state.values()]
        self.exists, self.idle = torch.tensor(spec.full_masks), torch.tensor(spec.actions.idle_mask())

    def forward(self, observation: Tensor, mask: Tensor, *state: Tensor) -> list[Tensor]:
        mask, layout = mask & self.exists, self.actor.spec.actions
        if layout.branches:  # with no legal option, a branch takes its first, as in training
            branch_of = (torch.arange(layout.size) // layout.options).clamp_max(layout.branches - 1)
            mask = mask | (self.idle & ~layout.by_branch(mask).any(-1)[..., branch_of])
        carry = {name: values.transpose(0, 1) for name, values in zip(self.actor.carry_sizes, state, strict=True)}
        action, carry, _ = self.actor(observation.transpose(0, 1), mask.transpose(0, 1), carry)
        return [*self.own_actions(action.transpose(0, 1)), *(carry[name].transpose(0, 1) for name in self.returned)]

    def describe(self) -> dict[str, Any]:
        codecs = self.trained.codecs
        return {
            "agents": list(codecs),
            "decentralised": self.actor.decentralised,
            "mask": self.actor.spec.actions._asdict(),
            "turns": self.actor.spec.turns,
            "inputs": list(self.inputs),
            "outputs": self.outputs,
            "state": self.state,
            "observation_spaces": [space_to_json(codec.observation_space) for codec in codecs.values()],
            "action_spaces": [space_to_json(codec.action_space) for codec in codecs.values()],
        }


class PolicyGraph(nn.Module):
    """Teams side by side. Where there are several, each one's tensors are named `<team>/...`."""

    def __init__(self, actors: dict[str, Actor], any_agents: bool) -> None:
        super().__init__()
        prefixes = {team: f"{team}/" if len(actors) > 1 else "" for team in actors}
        self.teams = {team: TeamGraph(actor, prefixes[team], any_agents) for team, actor in actors.items()}
        self.graphs = nn.ModuleList(self.teams.values())
        self.inputs = {name: example for graph in self.teams.values() for name, example in graph.inputs.items()}
        self.outputs = [name for graph in self.teams.values() for name in graph.outputs]

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        named = dict(zip(self.inputs, inputs, strict=True))
        return [output for graph in self.teams.values() for output in graph(*(named[name] for name in graph.inputs))]


def export_onnx(policy: Policy, path: str | Path, any_agents: bool = False) -> dict[str, Any]:
    """Write `policy`, and return the description that the file's `rl_service` metadata holds."""
    graph, batch = PolicyGraph(policy.actors, any_agents).eval().requires_grad_(False), torch.export.Dim("batch")
    axes = [
        {0: batch} | ({1: torch.export.Dim(f"agents_{index}" if index else "agents")} if any_agents else {})
        for index, team in enumerate(graph.teams.values())
        for _ in team.inputs
    ]
    with _quiet():
        program = torch.onnx.export(
            graph,
            (list(graph.inputs.values()),),
            input_names=list(graph.inputs),
            output_names=graph.outputs,
            dynamic_shapes=(axes,),
            verbose=False,
        )
    assert program
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this machine's paths
    teams = {name: team.describe() for name, team in graph.teams.items()}
    description = {
        "format": FORMAT,
        "about": policy.about,
        "actions": "greedy",
        "any_agents": any_agents,
        "teams": teams,
    }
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
