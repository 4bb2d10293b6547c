"""How far a policy lies from its own counterfactual: the KL from a policy to a mixture of its kind."""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rl_service.policies.maths.distributions import Categorical, Hybrid

MAX_PRODUCT_DIMENSIONS = 2  # a product rule has 3^d nodes
SOBOL_NODES = 64


@cache
def quadrature(dimensions: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Nodes [Q, d] and weights [Q] for expectations under a standard normal; exact for quadratics."""
    if dimensions <= MAX_PRODUCT_DIMENSIONS:
        points, weights = np.polynomial.hermite_e.hermegauss(3)
        grid = np.indices([3] * dimensions).reshape(dimensions, -1).T
        nodes, weight = torch.tensor(points[grid]), torch.tensor(weights[grid].prod(-1))
    else:
        sobol = torch.quasirandom.SobolEngine(dimensions, scramble=True, seed=0)
        half = torch.special.ndtri(sobol.draw(max(SOBOL_NODES // 2, 2 * dimensions), dtype=torch.float64))
        nodes = torch.cat([half, -half])
        nodes = nodes @ torch.linalg.cholesky(nodes.T @ nodes / len(nodes)).inverse().T  # unit covariance
        weight = torch.ones(len(nodes))
    return nodes.to(device, torch.float32), (weight / weight.sum()).to(device, torch.float32)


def repeated(values: Tensor, draws: int) -> Tensor:
    """[N, B, F] to [N, draws, B, F], the layout of a mixture's components."""
    return values[:, None].expand(-1, draws, -1, -1)


def kl_to_mixture(policy: Any, components: Any) -> Tensor:
    """KL(policy ‖ the even mixture of components): [..., B, d] and [..., K, B, d] to [..., B].

    A tanh on both sides cancels, so squashed policies pass their Gaussians. Each choice is set against its own mixture.
    """
    if isinstance(policy, Hybrid):
        return kl_to_mixture(policy.choices, components.choices) + kl_to_mixture(policy.dials, components.dials)
    if isinstance(policy, Categorical):
        mixture = components.log_probs.logsumexp(-3) - math.log(components.logits.shape[-3])
        return policy.expectation(policy.log_probs - mixture)
    mean, scale = policy.mean.unsqueeze(-3), policy.scale.unsqueeze(-3)
    # In the policy's own units the nodes x are fixed, and each log(component / policy) is a quadratic in x.
    inverse_scale = scale / components.scale
    shift = (components.mean - mean) / components.scale
    terms = [0.5 - 0.5 * inverse_scale.square(), shift * inverse_scale, inverse_scale.log() - 0.5 * shift.square()]
    if policy.mask is not None:
        terms = [term * policy.mask.unsqueeze(-3) for term in terms]
    coefficients = torch.cat([term.movedim(-1, 0) for term in terms])  # [3d, ..., K, B]
    nodes, weights = quadrature(mean.shape[-1], mean.device)
    log_ratio = torch.tensordot(torch.cat([nodes.square(), nodes, torch.ones_like(nodes)], 1), coefficients, 1)
    return math.log(log_ratio.shape[-2]) - torch.tensordot(weights, log_ratio.logsumexp(-2), 1)
