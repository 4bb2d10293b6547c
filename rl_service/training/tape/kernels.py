"""The quickest way to call an operation again, on tensors that stay where they are."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tag, Tensor

from rl_service.training.tape.recording import aten, find

FILLS: dict[str, Callable[[Tensor], Any]] = {
    **dict.fromkeys(["zeros", "zeros_like", "new_zeros"], Tensor.zero_),
    **dict.fromkeys(["rand", "rand_like"], Tensor.uniform_),
    **dict.fromkeys(["randn", "randn_like"], Tensor.normal_),
}
ARITHMETIC: dict[str, Any] = {"add": torch.add, "sub": torch.sub, "rsub": torch.sub, "mul": torch.mul, "div": torch.div}


def bind(op: Any, args: Any, kwargs: Any, results: tuple[Tensor, ...]) -> Callable[[], Any]:
    """torch's own functions take half as long to enter as `op` does, so they are used wherever they exist."""
    name = op.overloadpacket.__name__
    if name.rstrip("_") in ARITHMETIC and isinstance(args[1], int | float):  # or it is converted at every call
        args = (args[0], torch.tensor(args[1], dtype=torch.result_type(*args[:2])), *args[2:])
    if not results:
        return partial(op if "out" in kwargs else getattr(Tensor, name, op), *args, **kwargs)
    out = results[0] if len(results) == 1 else results
    if name in FILLS:
        return partial(FILLS[name], results[0])
    if name in ("clone", "_to_copy"):
        return partial(results[0].copy_, args[0])
    if name in ARITHMETIC and len(args) == 2:
        return partial(ARITHMETIC[name], *(args[::-1] if name == "rsub" else args), **kwargs, out=out)
    if name == "relu":
        return partial(torch.clamp_min, *args, 0, out=out)
    if op is aten.sum.default:
        return partial(torch.sum, *args, dim=None, **kwargs, out=out)
    if (into := _out_variant(op)) is None:
        return lambda: torch._foreach_copy_(list(results), find(op(*args, **kwargs), Tensor))
    outputs = [argument.name for argument in into._schema.arguments if argument.is_out]
    if hasattr(torch._C._VariableFunctions, name) and outputs != ["grad_input"]:
        return partial(getattr(torch, name), *args, **kwargs, out=out)
    return partial(into, *args, **kwargs, **dict(zip(outputs, results, strict=True)))


@cache
def _out_variant(op: Any) -> Any:
    """The overload that writes into given tensors, if it has a kernel of its own."""

    def inputs(overload: Any) -> list[tuple[str, str]]:
        return [(argument.name, str(argument.type)) for argument in overload._schema.arguments if not argument.is_out]

    overloads = (getattr(op.overloadpacket, name) for name in op.overloadpacket.overloads())
    fitting = (overload for overload in overloads if overload is not op and inputs(overload) == inputs(op))
    return next((overload for overload in fitting if Tag.generated not in overload.tags), None)
