"""The entity encoder: lists of like things are read as sets, so that no weight belongs to a slot or to an agent."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from rl_service.contract.entities import Entities, check_entities, gaps
from rl_service.contract.specs import TeamSpec
from rl_service.helpers.errors import InputError
from rl_service.policies.networks.encoders import Encoded, Encoder
from rl_service.policies.networks.layers import columns, rows_like, uniform


def described(values: Tensor, things: Entities) -> Tensor:
    """[N, columns, samples] to [N, features, things, samples]; an absent thing is all zeros.

    Each thing also gets a 1, for a bias; its place in the list, by which agents can agree on one; and its distance.
    """
    given = values[:, things.start : things.stop].unflatten(1, (things.count, things.size)).transpose(1, 2)
    one = torch.ones_like(given[:, :1])
    place = torch.linspace(-0.5, 0.5, things.count, device=values.device)[:, None] * one
    squares = [given[:, axis, None].square() for axis in things.offset]
    distance = [sum(squares[1:], squares[0]).sqrt()] if squares else []
    features = torch.cat([one, place, *distance, given], 1)
    return features if things.present is None else features * given[:, things.present, None].sign().abs()


class Largest(torch.autograd.Function):
    """The maximum over things. torch's own shares the gradient among ties, which needs more passes over them."""

    @staticmethod
    def forward(context: Any, embedded: Tensor) -> Tensor:
        largest = embedded.amax(2)
        context.save_for_backward(embedded, largest)
        return largest

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        embedded, largest = context.saved_tensors
        below = embedded - largest[:, :, None]
        return torch.ops.aten.threshold_backward(gradient[:, :, None].expand_as(below), below, -1e-30)


class EntityEncoder(Encoder):
    """One layer embeds each thing of a list. The features are the agent's own columns, and each list's sum and maximum.

    An option that targets a thing is scored by the product of that thing's embedding with a query from the torso.
    """

    anonymous = True

    def __init__(self, spec: TeamSpec, lists: Sequence[Entities], width: int) -> None:
        super().__init__(spec)
        if not lists:
            raise InputError("training.encoder: the task declares no entities; list them in training.entities")
        check_entities(lists, spec.observation_size, spec.actions)
        self.lists, self.width = sorted(lists, key=lambda things: things.first_action or 0), width
        self.own = gaps([(things.start, things.stop) for things in lists], spec.observation_size)
        self.aims = [things.options for things in self.lists if things.options]
        sizes = [2 + bool(things.offset) + things.size for things in self.lists]
        self.weights = nn.ParameterList(uniform(1, width, size, fan_in=size) for size in sizes)
        self.size = sum(stop - start for start, stop in self.own) + 2 * width * len(lists)
        self.action_size += sum(width - (stop - start) for start, stop in self.aims)

    def forward(self, observation: Tensor) -> Encoded:
        values = columns(observation).contiguous()
        features, targets = [values[:, start:stop] for start, stop in self.own], []
        for things, weight in zip(self.lists, self.weights, strict=True):
            each = described(values, things)
            embedded = (
                weight.expand(each.shape[0], -1, -1).bmm(each.flatten(2)).relu_().unflatten(2, (things.count, -1))
            )
            features += [embedded.sum(2) * things.count**-0.5, Largest.apply(embedded)]
            targets += [embedded.flatten(1, 2)] if things.options else []
        return Encoded(torch.cat(features, 1), targets).map(lambda part: rows_like(part, observation))

    def _embeddings(self, encoded: Encoded) -> list[Tensor]:
        return [columns(target).unflatten(1, (self.width, -1)) for target in encoded.targets]

    def action(self, action: Tensor, encoded: Encoded) -> Tensor:
        """The embedding of the thing that was aimed at takes the place of its list's options."""
        given = columns(action)
        plain = [given[:, start:stop] for start, stop in gaps(self.aims, action.shape[-1])]
        lists = zip(self.aims, self._embeddings(encoded), strict=True)
        aimed = [(embedded * given[:, None, start:stop]).sum(2) for (start, stop), embedded in lists]
        return rows_like(torch.cat(plain + aimed, 1), action)

    def head_size(self, outputs: int) -> int:
        return outputs + bool(self.aims) + sum(self.width - (stop - start) for start, stop in self.aims)

    def head(self, output: Tensor, encoded: Encoded) -> Tensor:
        """The torso gives a query in place of each list's options, and last a value that all outputs share."""
        if not self.aims:
            return output
        given, parts, read, made = columns(output), [], 0, 0
        for (start, stop), embedded in zip(self.aims, self._embeddings(encoded), strict=True):
            query_at = read + start - made
            scores = (embedded * given[:, query_at : query_at + self.width, None]).sum(1) * self.width**-0.5
            parts += [given[:, read:query_at], scores]
            read, made = query_at + self.width, stop
        return rows_like(torch.cat([*parts, given[:, read:-1]], 1) + given[:, -1:], output)
