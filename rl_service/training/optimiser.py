"""One phase's optimiser. Its parameters share one flat buffer, so a step costs a few calls whatever their number."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from rl_service.policies.method import Phase


class Share(NamedTuple):
    """One learner's place among several, which split each batch and average their gradients."""

    rank: int = 0
    learners: int = 1
    average: Callable[[Tensor], None] | None = None


class PhaseOptimiser:
    """torch's optimiser classes cost several times as much a step, and 1.5 s of imports."""

    def __init__(self, phase: Phase, grad_clip: float, average: Callable[[Tensor], None] | None = None) -> None:
        self.phase, self.grad_clip, self.average = phase, grad_clip, average
        self.parameters = [parameter for module in phase.trains for parameter in module.parameters()]
        self.flat = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        torch.nn.utils.vector_to_parameters(self.flat, self.parameters)  # they become views of `flat`
        self.state = {
            "mean": torch.zeros_like(self.flat),
            "square": torch.zeros_like(self.flat),
            "steps": torch.zeros((), device=self.flat.device),
        }
        self.lr = torch.tensor(phase.lr, device=self.flat.device)

    def step(self, loss: Tensor) -> Tensor:
        """Returns 1 and leaves the weights alone if the loss or its gradient is not finite; else 0."""
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.reshape(-1) for part in gradients])
        if self.average:
            self.average(gradient)
        norm = self.gradient_norm = torch.linalg.vector_norm(gradient)
        broken = ((norm + loss.detach()) * 0).nan_to_num(1.0)
        excess = (norm / self.grad_clip).clamp_min(1)
        mean, square, steps = self.state.values()
        steps += 1
        if self.phase.optimiser == "adam":
            torch._fused_adam_(
                [self.flat], [gradient], [mean], [square], [], [steps], lr=self.lr, beta1=0.9, beta2=0.999, eps=1e-8,
                weight_decay=0.0, amsgrad=False, maximize=False, grad_scale=excess, found_inf=broken,
            )  # fmt: skip
        else:  # RMSprop
            gradient = (gradient / excess * (1 - broken)).nan_to_num()
            square.lerp_(gradient.square(), 0.01)
            self.flat -= self.lr * gradient / (square.sqrt() + 1e-5)
        return broken
