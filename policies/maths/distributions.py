"""Action and latent distributions over the last axis, with masks built in."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import softplus

ILLEGAL = -1e9  # finite, so that zero probability times its logarithm is zero
MAX_LOG_RATIO = 20.0  # two policies may drift far apart, where a ratio between them would overflow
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


def _normal_like(values: Tensor) -> Tensor:
    return _by_row(torch.randn_like(_by_action(values), memory_format=torch.contiguous_format))


def best_action(values: Tensor, mask: Tensor) -> Tensor:
    return torch.where(mask, values, -torch.inf).max(-1).indices


def random_action(mask: Tensor) -> Tensor:
    """Uniform over the legal actions."""
    return best_action(torch.rand(mask.shape, device=mask.device), mask)


def pick(values: Tensor, action: Tensor) -> Tensor:
    """values[..., action]"""
    return _by_action(values).gather(1, action[:, None]).squeeze(1)


def ratio(log_prob: Tensor, reference: Tensor) -> Tensor:
    return (log_prob - reference).clamp_max(MAX_LOG_RATIO).exp()


def one_hot(action: Tensor, count: int) -> Tensor:
    zeros = action.new_zeros(action.shape[0], count, *action.shape[1:], dtype=torch.float32)
    return _by_row(zeros.scatter(1, action[:, None], 1.0))


@dataclass
class Categorical:
    logits: Tensor  # [N, ..., A]
    mask: Tensor

    @property
    def _legal_logits(self) -> Tensor:
        return self.logits + (1 - as_weights(self.mask.expand_as(self.logits))) * ILLEGAL

    @cached_property
    def log_probs(self) -> Tensor:
        return _by_row(_by_action(self._legal_logits).log_softmax(1))

    @cached_property
    def probs(self) -> Tensor:
        return _by_row(_by_action(self._legal_logits).softmax(1))

    def mode(self) -> Tensor:
        return best_action(self.logits, self.mask)

    def sample(self) -> Tensor:
        return (self._legal_logits + self._gumbel_noise()).max(-1).indices

    def straight_through(self) -> Tensor:
        """A one-hot sample with the gradient of Gumbel-Softmax at temperature 1."""
        soft = _by_row(_by_action(self._legal_logits + self._gumbel_noise()).softmax(1))
        return soft + (one_hot(soft.max(-1).indices, soft.shape[-1]) - soft).detach()

    def _gumbel_noise(self) -> Tensor:
        return torch.rand_like(self.logits).clamp_min_(1e-20).log_().neg_().log_().neg_()

    def log_prob(self, action: Tensor) -> Tensor:
        return pick(self.log_probs, action)

    def expectation(self, values: Tensor) -> Tensor:
        return (self.probs * values).sum(-1)

    def entropy(self) -> Tensor:
        return -self.expectation(self.log_probs)

    def kl(self, other: Self) -> Tensor:
        """KL(self ‖ other)"""
        return self.expectation(self.log_probs - other.log_probs)

    def detach(self) -> Self:
        frozen = type(self)(self.logits.detach(), self.mask)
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
        return self._in_use(torch.addcmul(self.mean, self.scale, _normal_like(self.scale)))

    def squashed_sample(self) -> tuple[Tensor, Tensor]:
        """tanh of a reparameterised sample, and its log-density."""
        noise = _normal_like(self.scale)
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
