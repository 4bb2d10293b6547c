"""One phase's optimiser. Its parameters share one flat buffer, so a step costs a few calls whatever their number."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rl_service.errors import TrainingError
from rl_service.policies.method import Phase


class PhaseOptimiser:
    """Uses torch's functional optimisers: the classes cost twice as much a step, and 1.5 s of imports."""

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

    def step(self, loss: Tensor, lr_share: float = 1.0) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        gradient = torch.cat([part.reshape(-1) for part in gradients])
        if self.average:
            self.average(gradient)
        norm = float(torch.linalg.vector_norm(gradient))
        if not math.isfinite(norm + loss.item()):
            raise TrainingError(f"the {self.phase.name} loss or its gradient is not finite")
        if norm > self.grad_clip:
            gradient *= self.grad_clip / norm
        mean, square, steps = ([values] for values in self.state.values())
        common: dict[str, Any] = {"lr": lr_share * self.phase.lr, "weight_decay": 0.0, "maximize": False}
        if self.phase.optimiser == "adam":
            common |= {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "fused": True}
            adam([self.flat], [gradient], mean, square, [], steps, **common)
        else:
            common |= {"alpha": 0.99, "eps": 1e-5, "momentum": 0.0, "centered": False, "foreach": False}
            rmsprop([self.flat], [gradient], square, [], [], steps, **common)
