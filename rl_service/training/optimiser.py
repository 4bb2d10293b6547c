"""One phase's optimiser. Its parameters share one flat buffer, so a step costs a few calls whatever their number."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from rl_service.policies.method import Method, Phase
from rl_service.policies.settings import MethodSettings

Average = Callable[[Tensor], None]
MOMENTUM = 0.9


class Share(NamedTuple):
    """One learner's place among several, which split each batch and average their gradients."""

    rank: int = 0
    learners: int = 1
    average: Average | None = None


def optimisers_of(method: Method, average: Average | None) -> list[PhaseOptimiser]:
    owned: set[Tensor] = set()
    return [PhaseOptimiser(phase, method.settings, owned, average) for phase in method.phases()]


class PhaseOptimiser:
    """torch's optimiser classes cost several times as much a step, and 1.5 s of imports."""

    def __init__(self, phase: Phase, s: MethodSettings, owned: set[Tensor], average: Average | None = None) -> None:
        """A parameter lives in the buffer of the first phase that trains it, and so joins `owned`. Others borrow it."""
        self.phase, self.kind, self.average = phase, phase.optimiser or s.optimiser, average
        self.grad_clip, self.muon_decay = s.grad_clip, s.muon_decay
        trained = dict.fromkeys(part for module in phase.trains for part in module.parameters() if part.requires_grad)
        self.matrices = [part for part in trained if self.kind == "muon" and part.ndim == 3 and min(part.shape[1:]) > 1]
        self.parameters = list(dict.fromkeys(self.matrices) | trained)
        self.flat = torch.nn.utils.parameters_to_vector(self.parameters).detach()
        self.borrowed = []
        for parameter, view in zip(self.parameters, _shaped_like(self.flat, self.parameters), strict=True):
            if parameter in owned:
                self.borrowed.append((parameter.detach(), view))
            else:
                parameter.data = view
        owned.update(self.parameters)
        self.state = {
            "mean": torch.zeros_like(self.flat),
            "square": torch.zeros_like(self.flat),
            "steps": torch.zeros((), device=self.flat.device),
        }
        self.lr = torch.tensor(phase.lr, device=self.flat.device)

    def gradient(self, loss: Tensor) -> Tensor:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        return torch.cat([part.reshape(-1) for part in gradients])

    def step(self, loss: Tensor, gradient: Tensor) -> Tensor:
        """Returns 1 and leaves the weights alone if the loss or its gradient is not finite; else 0."""
        if self.average:
            self.average(gradient)
        norm = self.gradient_norm = torch.linalg.vector_norm(gradient)
        broken = ((norm + loss.detach()) * 0 != 0).float()
        excess = (norm / self.grad_clip).clamp_min(1)
        for parameter, view in self.borrowed:
            view.copy_(parameter)
        self.state["steps"] += 1
        if self.kind == "rmsprop":
            self._rmsprop(_clipped(gradient, excess, broken))
        else:
            split = sum(matrix.numel() for matrix in self.matrices)
            if split:
                self._muon(_clipped(gradient[:split], excess, broken), self.lr * (1 - broken))
            self._adam(gradient[split:], slice(split, None), excess, broken)
        for parameter, view in self.borrowed:
            parameter.copy_(view)
        return broken

    def _adam(self, gradient: Tensor, part: slice, excess: Tensor, broken: Tensor) -> None:
        mean, square, steps = self.state.values()
        torch._fused_adam_(
            [self.flat[part]], [gradient], [mean[part]], [square[part]], [], [steps], lr=self.lr, beta1=MOMENTUM,
            beta2=0.999, eps=1e-8, weight_decay=0.0, amsgrad=False, maximize=False, grad_scale=excess, found_inf=broken,
        )  # fmt: skip

    def _rmsprop(self, gradient: Tensor) -> None:
        square = self.state["square"].lerp_(gradient.square(), 0.01)
        self.flat -= self.lr * gradient / (square.sqrt() + 1e-5)

    def _muon(self, gradient: Tensor, lr: Tensor) -> None:
        """Nesterov's momentum, made orthogonal (Jordan et al., 2024), and scaled to the usual size of Adam's step."""
        mean = self.state["mean"][: len(gradient)].lerp_(gradient, 1 - MOMENTUM)
        directions = _shaped_like(gradient.lerp(mean, MOMENTUM), self.matrices)
        steps = [(orthogonalised(each) * (0.2 * max(each.shape[1:]) ** 0.5)).reshape(-1) for each in directions]
        weights = self.flat[: len(gradient)]
        weights.sub_(lr * torch.cat(steps).add(weights, alpha=self.muon_decay))


def orthogonalised(matrices: Tensor) -> Tensor:
    """[sets, rows, columns] with every singular value that matters moved near 1, by Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    result = matrices / (torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True) + 1e-20)
    for _ in range(5):
        gram = result.bmm(result.mT)
        result = (2.0315 * gram.bmm(gram)).add(gram, alpha=-4.775).bmm(result).add(result, alpha=3.4445)
    return result


def _clipped(gradient: Tensor, excess: Tensor, broken: Tensor) -> Tensor:
    return (gradient / excess * (1 - broken)).nan_to_num()


def _shaped_like(flat: Tensor, parts: Sequence[Tensor]) -> list[Tensor]:
    pieces = flat.split([part.numel() for part in parts])
    return [piece.view(part.shape) for piece, part in zip(pieces, parts, strict=True)]
