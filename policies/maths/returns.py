"""Returns and the losses that regress on them."""

from typing import Any

import torch
from torch import Tensor


def lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, valid: Tensor, trace: Any) -> Tensor:
    """G_t = r_t + d_t ((1 − λ) V_{t+1} + λ G_{t+1}), all [..., T, B]. G − V is generalised advantage estimation.

    The trace is cut wherever the next step is missing or not `valid`, so an episode that was truncated
    bootstraps from its own final observation.
    """
    target = torch.addcmul(reward, discount, next_value)
    if (isinstance(trace, Tensor) or trace) and target.shape[-2] > 1:
        weight = trace * discount[..., :-1, :] * valid[1:]
        target[..., :-1, :] -= weight * next_value[..., :-1, :]
        rows, weights = target.unbind(-2), weight.unbind(-2)
        for t in reversed(range(len(weights))):
            rows[t].addcmul_(weights[t], rows[t + 1])
    return target


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask`, which may broadcast against them, is true."""
    weights = mask.to(values.dtype)
    kept = values * weights
    return kept.sum() / (weights.sum().clamp_min(1) * (kept.numel() // mask.numel()))


def expectile_loss(error: Tensor, expectile: float | Tensor) -> Tensor:
    """Squared error that weighs positive errors by `expectile`, and negative ones by the rest. At 0.5 it is ½ e²."""
    return (0.5 * error + (expectile - 0.5) * error.abs()) * error


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float | Tensor) -> Tensor:
    """PPO's pessimistic objective, min(r A, clip(r) A), in a form whose gradient takes fewer operations."""
    return advantage + ((ratio - 1) * advantage).clamp_max(clip * advantage.abs())


def standardised(values: Tensor, mask: Tensor) -> Tensor:
    centred = values - masked_mean(values, mask)
    return centred / (masked_mean(centred.square(), mask).sqrt() + 1e-8)


def explained_variance(error: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """1 for a perfect estimate of `target`, and 0 for one that is no better than a constant."""
    unexplained, whole = (
        masked_mean((values - masked_mean(values, mask)).square(), mask) for values in (error, target)
    )
    return 1 - (unexplained + 1e-20) / (whole + 1e-20)


def ramp(start: float, end: float, progress: float | Tensor) -> Tensor:
    """A linear schedule, which stays at `end` once `progress` passes 1."""
    return start + (end - start) * torch.as_tensor(progress).clamp(0, 1)
