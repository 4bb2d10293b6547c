"""From operations on tensors to the machine's tables: the order of axes, the tiles, and each thread's part."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from rl_service.training.tape.machine import AXES, INSTRUCTION, OPERANDS, SCRATCH, TILE, Op, run, run_in_threads

SHORT = 8  # values; a row with fewer is not worth a loop
SHARED_VALUES, SHARED_PRODUCTS = 100_000, 3_000_000  # less work than this does not pay for moving it to another core


class Instruction(NamedTuple):
    op: Op
    operands: Sequence[Tensor]  # the result, then the inputs; of one shape, except in PRODUCT and TAKE
    adds: bool = False  # a product, to what the result holds

    def parts(self, threads: int) -> list[Instruction]:
        """Cut along the result's outermost axis: threads that write near one another fight over the cache."""
        out, is_product = self.operands[0], self.op is Op.PRODUCT
        work, least = (
            (out.numel() * self.operands[1].shape[2], SHARED_PRODUCTS) if is_product else (out.numel(), SHARED_VALUES)
        )
        free = [axis for axis in range(out.ndim) if out.stride(axis) and out.shape[axis] >= threads]
        if threads == 1 or work < least or not free or self.op is Op.TAKE:
            return [self]
        axis = max(free, key=out.stride)
        whole = 3 - axis if is_product else None  # the factor that lacks this axis
        cut = [
            [each] * threads if at == whole else each.tensor_split(threads, axis)
            for at, each in enumerate(self.operands)
        ]
        return [self._replace(operands=operands) for operands in zip(*cut, strict=True)]

    def encoded(self) -> tuple[Any, ...]:
        out, *inputs = self.operands
        blas, tile = [0] * 8, (1, 1)
        if self.op is Op.PRODUCT:  # BLAS reads by columns, so it is given the transposes, in reverse
            out, *inputs = self.operands if out.stride(2) == 1 else (out.mT, inputs[1].mT, inputs[0].mT)
            inputs.reverse()
            orders, strides = zip(*map(blas_layout, (*inputs, out), strict=True), strict=True)
            blas = [*map(ord, orders[:2], strict=True), out.shape[2], out.shape[1], inputs[0].shape[1], *strides]
            axes = [_Axis(len(out), [each.stride(0) for each in (out, *inputs)]), *[_Axis(1, [0] * 3)] * 2]
        elif self.op is Op.TAKE:
            axes = [_Axis(size, [out.stride(at), inputs[0].stride(at), 0]) for at, size in enumerate(out.shape)]
            tile = inputs[0].shape[1], 1
        else:
            axes = _ordered(self.operands)
            columns = min(axes[-1].size, 64 if _is_turned(axes) else TILE)
            tile = TILE // columns, columns
        axes = [_Axis(1, [0] * len(self.operands))] * (AXES - len(axes)) + axes
        unused = [0] * (OPERANDS - len(self.operands))
        return (
            self.op,
            [axis.size for axis in axes],
            tile,
            [each.data_ptr() for each in (out, *inputs)] + unused,
            [each.itemsize for each in (out, *inputs)] + unused,
            [*zip(*(axis.strides + unused for axis in axes), strict=True)],
            blas,
            (1, self.adds),
        )


def blas_layout(matrices: Tensor) -> tuple[str, int]:
    """Whether they lie by rows, "N", or by columns, "T", and how far apart those are; "" if neither."""
    (_, rows, columns), (_, down, along) = matrices.shape, matrices.stride()
    if along == 1 and down >= columns:
        return "N", down
    return ("T", along) if down == 1 and along >= rows else ("", 0)


class _Axis(NamedTuple):
    size: int
    strides: list[int]  # of each operand


def _ordered(operands: Sequence[Tensor]) -> list[_Axis]:
    """As few axes as possible, ending with a tile's rows and its columns."""
    given = map(
        _Axis,
        operands[0].shape,
        map(list, zip(*(each.stride() for each in operands), strict=True), strict=True),
        strict=True,
    )
    leader = int(0 in operands[0].stride())  # a reduction follows its input
    axes: list[_Axis] = []
    for axis in sorted((axis for axis in given if axis.size > 1), key=lambda axis: -(axis.strides[leader] or 2**60)):
        if axes and axes[-1].strides == [stride * axis.size for stride in axis.strides]:
            axis = _Axis(axes.pop().size * axis.size, axis.strides)
        axes.append(axis)
    axes = [_Axis(1, [0] * len(operands))] * (2 - len(axes)) + axes
    if axes[-1].size < SHORT:
        axes.append(axes.pop(max(range(len(axes)), key=lambda at: (axes[at].size, at))))
    far = [operand for operand, stride in enumerate(axes[-1].strides) if stride > 1]
    if near := [at for at, axis in enumerate(axes[:-1]) if far and axis.strides[far[0]] == 1]:
        axes.insert(-1, axes.pop(near[0]))  # so that a tile uses whole lines of the cache
    return axes


def _is_turned(axes: Sequence[_Axis]) -> bool:
    return axes[-2].size >= SHORT and any(
        along > 1 and down == 1 for down, along in zip(axes[-2].strides, axes[-1].strides, strict=True)
    )


def program(*lanes: Sequence[Instruction]) -> Callable[[], None]:
    """One kernel, with a thread for each lane. It keeps their tensors alive."""
    encoded = [[each.encoded() for each in lane if prod(each.operands[0].shape)] for lane in lanes]
    tables = np.zeros((len(lanes), max(map(len, encoded))), INSTRUCTION)
    for table, steps in zip(tables, encoded, strict=True):
        table[: len(steps)] = np.array(steps, INSTRUCTION)
    scratch = np.empty((len(lanes), SCRATCH), np.float32)
    runner, given = (run, (tables[0], scratch[0])) if len(lanes) == 1 else (run_in_threads, (tables, scratch))

    def kernel(_: Any = lanes) -> None:
        runner(*given)

    return kernel
