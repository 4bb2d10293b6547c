"""Action and latent distributions over the last axis, with masks built in."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

from rl_service.contract.actions import Layout

ILLEGAL = -1e9  # finite, so that zero probability times its logarithm is zero
MAX_LOG_RATIO = 20.0  # two policies may drift far apart, where a ratio between them would overflow
MAX_ENTROPY_SHARE = 0.9  # an aim beyond reach would raise the temperature for ever
HALF_LOG_2PI = 0.5 * math.log(2 * math.pi)


def _by_action(values: Tensor) -> Tensor:
    """[N, ..., A] as [N, A, ...], which is how a network's output lies in memory.

    Kernels are several times slower along a short last axis, and on tensors whose layouts differ.
    """
    return values.movedim(-1, 1)


def _by_row(values: Tensor) -> Tensor:
    return values.movedim(1, -1)


def as_weights(mask: Tensor) -> Tensor:
    """Ones and zeros, laid out like a network's output."""
    return _by_row(_by_action(mask).to(torch.float32, memory_format=torch.contiguous_format))


def _noise(draw_like: Any, values: Tensor) -> Tensor:
    """In one order, however `values` lie in memory, so that a seed always gives the same actions."""
    return _by_row(draw_like(_by_action(values), memory_format=torch.contiguous_format))


def by_branch(values: Tensor, branches: int) -> Tensor:
    """[..., A] as [..., branches, options]. A single branch gets no axis, here or in its actions."""
    return values if branches == 1 else values.unflatten(-1, (branches, -1))


def best_action(values: Tensor, mask: Tensor, branches: int = 1) -> Tensor:
    return by_branch(torch.where(mask, values, -torch.inf), branches).max(-1).indices


def random_action(layout: Layout, mask: Tensor) -> Tensor:
    """Uniform over the legal actions."""
    draws, end = torch.rand(mask.shape, device=mask.device), layout.choices
    if not layout.dials:
        return best_action(draws, mask, layout.branches)
    dials = (2 * draws[..., end:] - 1) * mask[..., end:]
    return _joined(best_action(draws[..., :end], mask[..., :end], layout.branches), dials) if end else dials


def _joined(choices: Tensor, dials: Tensor) -> Tensor:
    return torch.cat([(choices if choices.ndim == dials.ndim else choices[..., None]).float(), dials], -1)


def _parts(action: Tensor, branches: int) -> tuple[Tensor, Tensor]:
    return (action[..., 0] if branches == 1 else action[..., :branches]).long(), action[..., branches:]


def _columns(action: Tensor, count: int, factored: bool) -> Tensor:
    """[N, branches, ...]: where the chosen options lie among `count`."""
    if not factored:
        return action[:, None]
    return _by_action(action + torch.arange(0, count, count // action.shape[-1], device=action.device))


def pick(values: Tensor, action: Tensor) -> Tensor:
    """values[..., action], summed over the branches."""
    factored = action.ndim == values.ndim
    chosen = _by_action(values).gather(1, _columns(action, values.shape[-1], factored))
    return chosen.sum(1) if factored else chosen.squeeze(1)


def ratio(log_prob: Tensor, reference: Tensor) -> Tensor:
    return (log_prob - reference).clamp_max(MAX_LOG_RATIO).exp()


def one_hot(action: Tensor, count: int, branches: int = 1) -> Tensor:
    columns = _columns(action, count, branches > 1)
    zeros = action.new_zeros(action.shape[0], count, *columns.shape[2:], dtype=torch.float32)
    return _by_row(zeros.scatter(1, columns, 1.0))


def as_vector(layout: Layout, action: Tensor) -> Tensor:
    """[..., A]: one-hot choices, then the dials."""
    if not layout.dials:
        return one_hot(action, layout.size, layout.branches)
    if not layout.branches:
        return action.clamp(-1, 1)
    choices, dials = _parts(action, layout.branches)
    return torch.cat([one_hot(choices, layout.choices, layout.branches), dials.clamp(-1, 1)], -1)


def policy_over(layout: Layout, centre: Tensor, scale: Any, mask: Tensor) -> Any:
    """A `Categorical`, a `Gaussian` or a `Hybrid`, from logits followed by means, and the dials' scales."""
    if not layout.branches:
        return Gaussian(centre, scale, mask)
    if not layout.dials:
        return Categorical(centre, mask, layout.branches)
    (logits, mean), (legal, in_use) = (values.split([layout.choices, layout.dials], -1) for values in (centre, mask))
    return Hybrid(Categorical(logits, legal, layout.branches), Gaussian(mean, scale, in_use))


@dataclass
class Categorical:
    """Independent choices, one in each branch. Log-probabilities, entropies and expectations are summed over them."""

    logits: Tensor  # [N, ..., A]
    mask: Tensor
    branches: int = 1

    @property
    def _legal_logits(self) -> Tensor:
        return self.logits + (1 - as_weights(self.mask.expand_as(self.logits))) * ILLEGAL

    def _in_branches(self, softmax: Any, logits: Tensor) -> Tensor:
        return _by_row(softmax(_by_action(logits).unflatten(1, (self.branches, -1)), 2).flatten(1, 2))

    @cached_property
    def log_probs(self) -> Tensor:
        return self._in_branches(torch.log_softmax, self._legal_logits)

    @cached_property
    def probs(self) -> Tensor:
        return self._in_branches(torch.softmax, self._legal_logits)

    def mode(self) -> Tensor:
        return best_action(self.logits, self.mask, self.branches)

    def sample(self) -> Tensor:
        return by_branch(self._legal_logits + self._gumbel_noise(), self.branches).max(-1).indices

    def straight_through(self) -> Tensor:
        """A one-hot sample with the gradient of Gumbel-Softmax at temperature 1."""
        soft = self._in_branches(torch.softmax, self._legal_logits + self._gumbel_noise())
        chosen = by_branch(soft, self.branches).max(-1).indices
        return soft + (one_hot(chosen, soft.shape[-1], self.branches) - soft).detach()

    def squash(self, action: Tensor) -> Tensor:
        return action

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """A one-hot sample with the probabilities' gradient; and in place of its log-probability, the mean of that."""
        chosen = one_hot(self.sample(), self.logits.shape[-1], self.branches)
        return chosen + (self.probs - self.probs.detach()), -self.entropy()

    def entropy_aim(self, per_dial: float) -> Tensor:
        """A choice aims at the share e^per_dial of the most that it can have."""
        legal = self.mask.unflatten(-1, (self.branches, -1)).sum(-1)
        return min(math.exp(per_dial), MAX_ENTROPY_SHARE) * legal.log().sum(-1)

    def statistics(self) -> tuple[Tensor, None]:
        """What `policy_over` makes this policy from, with no need of its mask."""
        return self.log_probs, None

    def _gumbel_noise(self) -> Tensor:
        return _noise(torch.rand_like, self.logits).clamp_min_(1e-20).log_().neg_().log_().neg_()

    def log_prob(self, action: Tensor) -> Tensor:
        return pick(self.log_probs, action)

    def expectation(self, values: Tensor) -> Tensor:
        return (self.probs * values).sum(-1)

    def advantages(self, values: Tensor) -> Tensor:
        """Each option's value, less its branch's expected one."""
        expected = by_branch(self.probs * values, self.branches).sum(-1, keepdim=True)
        return (by_branch(values, self.branches) - expected).reshape(values.shape)

    def entropy(self) -> Tensor:
        return -self.expectation(self.log_probs)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)"""
        return self.expectation(self.log_probs - other.log_probs)

    def detach(self) -> Self:
        frozen = type(self)(self.logits.detach(), self.mask, self.branches)
        frozen.log_probs, frozen.probs = self.log_probs.detach(), self.probs.detach()
        return frozen


@dataclass
class Gaussian:
    """Diagonal. Dimensions that `mask` leaves out are sampled as zero, and count in no sum."""

    mean: Tensor
    scale: Tensor
    mask: Tensor | None = None

    @classmethod
    def from_output(cls, output: Tensor, min_scale: float, mask: Tensor | None = None) -> Self:
        """From a network that gives the means, then the scales before a softplus."""
        mean, scale = output.chunk(2, -1)
        return cls(mean, softplus(scale) + min_scale, mask)

    def mode(self) -> Tensor:
        return self._in_use(self.mean)

    def sample(self) -> Tensor:
        """Reparameterised."""
        return self._in_use(torch.addcmul(self.mean, self.scale, _noise(torch.randn_like, self.scale)))

    def squash(self, action: Tensor) -> Tensor:
        return action.tanh()

    def entropy_aim(self, per_dial: float) -> Tensor:
        assert self.mask is not None
        return per_dial * self.mask.sum(-1)

    def statistics(self) -> tuple[Tensor, Tensor]:
        return self.mode(), self._in_use(self.scale)

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """tanh of a reparameterised sample, and its log-density."""
        noise = _noise(torch.randn_like, self.scale)
        raw = torch.addcmul(self.mean, self.scale, noise)
        # log(1 − tanh² u) = 2 (log 2 − u − softplus(−2u)), which stays finite where tanh saturates.
        constant = -0.5 * noise.square() - (HALF_LOG_2PI + 2 * math.log(2))
        log_density = constant - self.scale.log() + 2 * (raw + softplus(-2 * raw))
        return self._in_use(raw.tanh()), self._in_use(log_density).sum(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        distance = (value - self.mean) / self.scale
        return -self._in_use(0.5 * distance.square() + self.scale.log() + HALF_LOG_2PI).sum(-1)

    def entropy(self) -> Tensor:
        return self._in_use(self.scale.log() + (0.5 + HALF_LOG_2PI)).sum(-1)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)"""
        ratio, shift = self.scale / other.scale, (self.mean - other.mean) / other.scale
        return self._in_use(0.5 * (ratio.square() + shift.square() - 1) - ratio.log()).sum(-1)

    def _in_use(self, values: Tensor) -> Tensor:
        return values if self.mask is None else values * as_weights(self.mask.expand_as(values))


@dataclass
class Hybrid:
    """Choices and dials, independent of each other."""

    choices: Categorical
    dials: Gaussian

    def mode(self) -> Tensor:
        return _joined(self.choices.mode(), self.dials.mode())

    def sample(self) -> Tensor:
        return _joined(self.choices.sample(), self.dials.sample())

    def straight_through(self) -> Tensor:
        return torch.cat([self.choices.straight_through(), self.dials.sample().clamp(-1, 1)], -1)

    def squash(self, action: Tensor) -> Tensor:
        choices, dials = _parts(action, self.choices.branches)
        return _joined(choices, dials.tanh())

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        (choices, first), (dials, second) = self.choices.squashed_sample(), self.dials.squashed_sample()
        return torch.cat([choices, dials], -1), first + second

    def entropy_aim(self, per_dial: float) -> Tensor:
        return self.choices.entropy_aim(per_dial) + self.dials.entropy_aim(per_dial)

    def statistics(self) -> tuple[Tensor, Tensor]:
        mean, scale = self.dials.statistics()
        return torch.cat([self.choices.log_probs, mean], -1), scale

    def log_prob(self, action: Tensor) -> Tensor:
        choices, dials = _parts(action, self.choices.branches)
        return self.choices.log_prob(choices) + self.dials.log_prob(dials)

    def entropy(self) -> Tensor:
        return self.choices.entropy() + self.dials.entropy()

    def kl(self, other: Self) -> Tensor:
        return self.choices.kl(other.choices) + self.dials.kl(other.dials)
