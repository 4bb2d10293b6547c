"""torch's operations as the machine's instructions. Those that are not here, or not on float32, stay with torch.

Each function takes the result, then the operation's own arguments.
"""

from collections.abc import Callable, Sequence
from functools import cache, partial
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from rl_service.training.tape.instructions import Instruction, blas_layout
from rl_service.training.tape.machine import AXES, Op
from rl_service.training.tape.recording import find

Steps = list[Instruction]
Value = Tensor | float
LOWERINGS: dict[str, Callable[..., Steps]] = {}
INDEXING = ("max.dim", "gather", "scatter.value", "scatter_add")  # their integers are small, so exact as floats
FEW_OPTIONS = 32


class Unsupported(Exception):
    """A case that is left to torch."""


def lowered(op: Any, args: Any, kwargs: Any, results: Sequence[Tensor]) -> Steps | None:
    name = op.overloadpacket.__name__.removesuffix("_")
    name = f"{name}.{op._overloadname}" if f"{name}.{op._overloadname}" in LOWERINGS else name
    kinds = (torch.float32, torch.bool, *[torch.int64] * (name in INDEXING))
    fits = all(each.dtype in kinds and each.ndim <= AXES for each in find((args, kwargs, results), Tensor))
    if not (fits or name == "index_select") or name not in LOWERINGS or "out" in kwargs:
        return None
    out = results if len(results) > 1 else results[0] if results else args[0]
    try:
        return LOWERINGS[name](out, *args, **kwargs)
    except Unsupported:
        return None


def lowers(*names: str) -> Callable[[Callable[..., Steps]], Callable[..., Steps]]:
    def register(function: Callable[..., Steps]) -> Callable[..., Steps]:
        LOWERINGS.update(dict.fromkeys(names, function))
        return function

    return register


def _require(condition: Any) -> None:
    if not condition:
        raise Unsupported


def each(op: Op, out: Tensor, *inputs: Value) -> Steps:
    tensors = (value if isinstance(value, Tensor) else _constant(float(value)) for value in (out, *inputs))
    return [Instruction(op, torch.broadcast_tensors(*tensors))]


@cache
def _constant(value: float) -> Tensor:
    return torch.tensor(value, dtype=torch.float32)


def _spare(like: Tensor, *without: int) -> Tensor:
    """Floats that are laid out as `like` is, with one in place of each axis in `without`."""
    for axis in without:
        like = like.narrow(axis, 0, 1)
    return torch.empty_like(like, dtype=torch.float32)


# Elementwise. The result may lie over an input, so it is written only once no input is still to be read.

SAME = {
    "mul": Op.MULTIPLY, "bitwise_and": Op.MULTIPLY, "logical_and": Op.MULTIPLY, "bitwise_or": Op.MAXIMUM,
    "maximum": Op.MAXIMUM, "clamp_min": Op.MAXIMUM, "minimum": Op.MINIMUM, "clamp_max": Op.MINIMUM,
    "where.self": Op.WHERE, "gt": Op.GREATER, "ge": Op.AT_LEAST, "eq": Op.EQUAL, "threshold_backward": Op.GATE,
    "lerp": Op.LERP, "abs": Op.ABS, "sign": Op.SIGN, "sgn": Op.SIGN, "sqrt": Op.SQRT, "exp": Op.EXP, "log": Op.LOG,
    "sigmoid": Op.SIGMOID, "tanh": Op.TANH, "sigmoid_backward": Op.SIGMOID_SLOPE, "tanh_backward": Op.TANH_SLOPE,
    "div.Tensor": Op.DIVIDE, "div.Scalar": Op.DIVIDE,
}  # fmt: skip
LOWERINGS |= {name: partial(each, op) for name, op in SAME.items()}
LOWERINGS |= {
    "sub": lambda out, a, b, alpha=1: add(out, a, b, -alpha),
    "rsub": lambda out, a, b, alpha=1: add(out, b, a, -alpha),
    "neg": lambda out, a: each(Op.MULTIPLY, out, a, -1),
    "reciprocal": lambda out, a: each(Op.DIVIDE, out, 1, a),
    "rsqrt": lambda out, a: each(Op.SQRT, out, a) + each(Op.DIVIDE, out, 1, out),
    "relu": lambda out, a: each(Op.MAXIMUM, out, a, 0),
    "lt": lambda out, a, b: each(Op.GREATER, out, b, a),
    "le": lambda out, a, b: each(Op.AT_LEAST, out, b, a),
    "ne": lambda out, a, b: each(Op.EQUAL, out, a, b) + each(Op.EQUAL, out, out, 0),
    "bitwise_not": lambda out, a: each(Op.EQUAL, out, a, 0),
    "masked_fill": lambda out, a, mask, value: each(Op.WHERE, out, mask, value, a),
    "copy": lambda out, _, source, non_blocking=False: copy(out, source),
    "fill": lambda out, _, value: copy(out, value),
}


@lowers("add")
def add(out: Tensor, a: Value, b: Value, alpha: float = 1) -> Steps:
    _require(out.dtype != torch.bool)
    return each(Op.ADD, out, a, b, alpha)


@lowers("addcmul")
def _addcmul(out: Tensor, a: Tensor, b: Tensor, c: Tensor, value: float = 1) -> Steps:
    _require(value == 1)
    return each(Op.ADD, out, a, b, c)


@lowers("pow.Tensor_Scalar")
def _power(out: Tensor, a: Tensor, exponent: float) -> Steps:
    if exponent == 3:
        return each(Op.MULTIPLY, square := _spare(a), a, a) + each(Op.MULTIPLY, out, square, a)
    _require(exponent in (1, 2))
    return each(Op.MULTIPLY, out, a, a if exponent == 2 else 1)


@lowers("clamp.default")
def _clamp(out: Tensor, a: Tensor, low: float | None = None, high: float | None = None) -> Steps:
    return each(Op.MAXIMUM, out, a, -inf if low is None else low) + each(
        Op.MINIMUM, out, out, inf if high is None else high
    )


@lowers("softplus")
def _softplus(out: Tensor, a: Tensor, beta: float = 1, threshold: float = 20) -> Steps:
    _require((beta, threshold) == (1, 20))
    return each(Op.SOFTPLUS, out, a)


@lowers("softplus_backward")
def _softplus_slope(out: Tensor, gradient: Tensor, a: Tensor, beta: float, threshold: float) -> Steps:
    _require((beta, threshold) == (1, 20))
    return each(Op.SIGMOID, slope := _spare(a), a) + each(Op.MULTIPLY, out, gradient, slope)


@lowers("_foreach_lerp.Scalar")
def _lerp_each(outs: Sequence[Tensor], starts: Sequence[Tensor], ends: Sequence[Tensor], weight: float) -> Steps:
    _require(outs is starts)
    return [step for start, end in zip(starts, ends, strict=True) for step in each(Op.LERP, start, start, end, weight)]


# Copies


@lowers("clone", "_to_copy")
def copy(out: Tensor, source: Value, **_: Any) -> Steps:
    if out.dtype == torch.bool and not (isinstance(source, Tensor) and source.dtype == torch.bool):
        return LOWERINGS["ne"](out, source, 0)
    return each(Op.COPY, out, source)


@lowers("zeros", "zeros_like", "new_zeros", "zero")
def _zeros(out: Tensor, *_: Any, **__: Any) -> Steps:
    return copy(out, 0)


@lowers("cat")
def _cat(out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> Steps:
    parts = [part for part in parts if part.numel()]
    _require(parts)
    places = out.split([part.shape[axis] for part in parts], axis)
    return [step for place, part in zip(places, parts, strict=True) for step in copy(place, part)]


@lowers("stack")
def _stack(out: Tensor, parts: Sequence[Tensor], axis: int = 0) -> Steps:
    return _cat(out, [part.unsqueeze(axis) for part in parts], axis)


@lowers("repeat")
def _repeat(out: Tensor, a: Tensor, counts: Sequence[int]) -> Steps:
    _require(len(counts) == a.ndim <= AXES // 2)
    pairs = [size for pair in zip(counts, a.shape, strict=True) for size in pair]
    return copy(out.view(pairs), a[(None, slice(None)) * a.ndim])


@lowers("index_select")
def _take(out: Tensor, a: Tensor, axis: int, index: Tensor) -> Steps:
    """Of any type. An index is clipped, not checked."""
    _require(a.ndim and a.numel() and index.dtype == torch.int64 and all(map(Tensor.is_contiguous, (out, a, index))))
    rows = (each.view(prod(a.shape[:axis]), each.shape[axis], prod(a.shape[axis:][1:])) for each in (out, a))
    return [Instruction(Op.TAKE, (*rows, index))]


@lowers("slice_backward")
def _unslice(out: Tensor, gradient: Tensor, _: Any, *where: int) -> Steps:
    return copy(out, 0) + copy(torch.ops.aten.slice(out, *where), gradient)


@lowers("select_backward")
def _unselect(out: Tensor, gradient: Tensor, _: Any, axis: int, index: int) -> Steps:
    return copy(out, 0) + copy(out.select(axis, index), gradient)


# Reductions


def _with_axes(out: Tensor, a: Tensor, axes: Sequence[int] | None) -> Tensor:
    """`out`, with one in place of each axis of `a` that is reduced."""
    _require(a.ndim and a.numel())
    for axis in sorted(axis % a.ndim for axis in axes or range(a.ndim)) if out.ndim < a.ndim else ():
        out = out.unsqueeze(axis)
    return out


@lowers("sum.default", "sum.dim_IntList")
def total(out: Tensor, a: Tensor, axes: Any = None, keepdim: bool = False, *, times: Value = 1, **_: Any) -> Steps:
    _require(out.dtype == torch.float32)
    return copy(out, 0) + each(Op.SUM, _with_axes(out, a, axes), a, times)


@lowers("mean.default", "mean.dim")
def _mean(out: Tensor, a: Tensor, axes: Any = None, keepdim: bool = False, **_: Any) -> Steps:
    return total(out, a, axes) + each(Op.DIVIDE, out, out, a.numel() // out.numel())


@lowers("linalg_vector_norm")
def _norm(out: Tensor, a: Tensor, order: float = 2, axes: Any = None, keepdim: bool = False, **_: Any) -> Steps:
    _require(order == 2)
    return total(out, a, axes, times=a) + each(Op.SQRT, out, out)


@lowers("amax")
def largest(out: Tensor, a: Tensor, axes: Any = None, keepdim: bool = False) -> Steps:
    _require(out.dtype == torch.float32)
    return copy(out, -inf) + each(Op.LARGEST, _with_axes(out, a, axes), a)


def _exponentials(a: Tensor, axis: int) -> tuple[Steps, Tensor, Tensor, Tensor]:
    """Gives the largest of `a` along the axis, the exponentials of what is left of it, and their sum."""
    top, powers, summed = _spare(a, axis), _spare(a), _spare(a, axis)
    steps = largest(top, a, [axis]) + _clamp(top, top, -3e38, 3e38) + add(powers, a, top, -1)
    return steps + each(Op.EXP, powers, powers) + total(summed, powers, [axis]), top, powers, summed


@lowers("_softmax")
def _softmax(out: Tensor, a: Tensor, axis: int, _: bool) -> Steps:
    steps, _top, powers, summed = _exponentials(a, axis)
    return steps + each(Op.DIVIDE, out, powers, summed)


@lowers("_log_softmax")
def _log_softmax(out: Tensor, a: Tensor, axis: int, _: bool) -> Steps:
    steps, top, _powers, summed = _exponentials(a, axis)
    return steps + each(Op.LOG, summed, summed) + add(out, a, top, -1) + add(out, out, summed, -1)


@lowers("logsumexp")
def _logsumexp(out: Tensor, a: Tensor, axes: Sequence[int], keepdim: bool = False) -> Steps:
    _require(len(axes) == 1)
    steps, top, _, summed = _exponentials(a, axes[0])
    return steps + each(Op.LOG, summed, summed) + add(_with_axes(out, a, axes), summed, top)


@lowers("_softmax_backward_data")
def _softmax_slope(out: Tensor, gradient: Tensor, probs: Tensor, axis: int, _: Any) -> Steps:
    steps = total(mean := _spare(probs, axis), gradient, [axis], times=probs)
    return steps + add(out, gradient, mean, -1) + each(Op.MULTIPLY, out, out, probs)


@lowers("_log_softmax_backward_data")
def _log_softmax_slope(out: Tensor, gradient: Tensor, log_probs: Tensor, axis: int, _: Any) -> Steps:
    steps = total(summed := _spare(gradient, axis), gradient, [axis], times=-1)
    return steps + each(Op.EXP, out, log_probs) + each(Op.ADD, out, gradient, out, summed)


# Choices among a few options, by comparing with each: that vectorises, where looking one up does not.


def _places(a: Tensor, axis: int) -> Tensor:
    """0, 1, 2, ... along an axis of `a`."""
    _require(a.ndim and a.dtype == torch.float32 and a.shape[axis] <= FEW_OPTIONS)
    return torch.arange(float(a.shape[axis])).view(-1, *[1] * (a.ndim - 1 - axis % a.ndim))


def _is_chosen(a: Tensor, axis: int, index: Tensor) -> tuple[Steps, Tensor]:
    _require(a.numel() and index.shape == a.narrow(axis, 0, 1).shape)
    return each(Op.EQUAL, chosen := _spare(a), _places(a, axis), index), chosen


@lowers("max.dim")
def _best(outs: Sequence[Tensor], a: Tensor, axis: int, keepdim: bool = False) -> Steps:
    """The first of equals, as in torch. Among values that are not numbers, it is still an index in range."""
    places, (top, index) = _places(a, axis), (_with_axes(out, a, [axis]) for out in outs)
    rank, first = _spare(a), _spare(a, axis)
    steps = (
        largest(top, a, [axis]) + each(Op.EQUAL, rank, a, top) + each(Op.WHERE, rank, rank, -places, 1 - len(places))
    )
    return steps + largest(first, rank, [axis]) + each(Op.ABS, index, first)


@lowers("gather")
def _gather(out: Tensor, a: Tensor, axis: int, index: Tensor, sparse_grad: bool = False) -> Steps:
    steps, chosen = _is_chosen(a, axis, index)
    return steps + each(Op.WHERE, chosen, chosen, a, 0) + total(out, chosen, [axis])


@lowers("scatter.value")
def _scatter(out: Tensor, a: Tensor, axis: int, index: Tensor, value: float) -> Steps:
    steps, chosen = _is_chosen(a, axis, index)
    return steps + each(Op.WHERE, out, chosen, value, a)


@lowers("scatter_add")
def _scatter_add(out: Tensor, a: Tensor, axis: int, index: Tensor, added: Tensor) -> Steps:
    _require(added.shape == index.shape)
    steps, chosen = _is_chosen(a, axis, index)
    return steps + each(Op.ADD, out, a, chosen, added)


# Products


@lowers("bmm.default")
def _product(out: Tensor, left: Tensor, right: Tensor) -> Steps:
    _require(left.numel() and right.numel())
    if left.shape[2] == 1:  # BLAS is slow at all three kinds of product with a vector
        return each(Op.MULTIPLY, out, left, right)
    if left.shape[1] == 1:
        return total(out, right, [1], times=left.mT)
    if right.shape[2] == 1:
        return total(out, left, [2], times=right.mT)
    steps, factors = [], []
    for factor in (left, right):
        factors.append(factor if blas_layout(factor)[0] else torch.empty(factor.shape))
        steps += [] if factors[-1] is factor else copy(factors[-1], factor)
    return [*steps, Instruction(Op.PRODUCT, (out, *factors))]


def fused(steps: Sequence[Instruction]) -> Steps:
    """A product that is then added to in place starts from the addend instead, which saves a pass over it."""
    kept: Steps = []
    for step in steps:
        if kept and kept[-1].op is Op.PRODUCT and step.op is Op.ADD:
            product, (out, first, addend, scale) = kept[-1], step.operands
            in_place = out.is_set_to(product.operands[0]) and out.is_set_to(first)
            others = {each.untyped_storage().data_ptr() for each in (addend, *product.operands[1:])}
            is_plain_sum = scale.data_ptr() == _constant(1.0).data_ptr()
            if in_place and is_plain_sum and not product.adds and out.untyped_storage().data_ptr() not in others:
                kept[-1:] = [*copy(out, addend), product._replace(adds=True)]
                continue
        kept.append(step)
    return kept
