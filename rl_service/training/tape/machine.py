"""Runs a table of instructions on float32 memory, with no Python between them.

It is compiled once for all tapes, so a run waits for no compiler. Work goes a tile at a time: operands that do not
lie in a row are gathered into scratch, so that each formula is one loop that the compiler can vectorise.
All of it is in this file, because Numba's cache does not notice edits to any other.
"""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from llvmlite.binding import add_symbol
from numba import njit, prange, types
from numba.core.cgutils import raw_memcpy
from numba.extending import get_cython_function_address, intrinsic
from numpy import float32 as f32

TILE, AXES, OPERANDS = 1024, 6, 4  # the last two axes are a tile's rows and columns; the first operand is the result
INSTRUCTION = np.dtype(
    [
        ("op", "i8"),
        ("shape", "i8", AXES),
        ("tile", "i8", 2),  # in TAKE, the first is how many rows there are to take from
        ("address", "i8", OPERANDS),  # 0 for an operand that is not used
        ("size", "i8", OPERANDS),  # of an element: a bool or a byte, a float32, or an int64
        ("stride", "i8", (OPERANDS, AXES)),
        ("blas", "i4", 8),  # sgemm's two transposes, three sizes and three strides
        ("scales", "f4", 2),  # and its α and β
    ],
    align=True,
)


class Op(IntEnum):
    NOTHING = 0
    COPY = auto()
    ADD = auto()  # a + b × c
    MULTIPLY = auto()
    DIVIDE = auto()
    MAXIMUM = auto()
    WHERE = auto()
    GREATER = auto()
    AT_LEAST = auto()
    EQUAL = auto()
    GATE = auto()  # a, where b is above c
    LERP = auto()
    ABS = auto()
    SIGN = auto()
    SQRT = auto()
    EXP = auto()
    LOG = auto()
    SOFTPLUS = auto()
    SIGMOID = auto()
    TANH = auto()
    SIGMOID_SLOPE = auto()
    TANH_SLOPE = auto()
    MINIMUM = auto()
    SUM = auto()  # of a × b, into the result, which has no stride along the axes that are reduced
    LARGEST = auto()
    PRODUCT = auto()  # of matrices
    TAKE = auto()  # the rows of a that b names


add_symbol("rl_service_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm"))
_sgemm = types.ExternalFunction("rl_service_sgemm", types.void(*[types.intp] * 13))
_inner: Any = njit(
    error_model="numpy", fastmath={"contract"}, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True
)


def _pointer_to(element: Any) -> Any:
    kind = types.CPointer(element)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(kind))

    return intrinsic(lambda _, address: (kind(types.intp), emit))


@intrinsic
def _move(_: Any, to: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = (builder.inttoptr(address, context.get_value_type(types.voidptr)) for address in arguments[:2])
        raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit


_floats, _bytes, _integers = map(_pointer_to, (types.float32, types.uint8, types.int64), strict=True)
ZERO, HALF, ONE, TWO, INFINITY = map(f32, (0, 0.5, 1, 2, np.inf), strict=True)
LN2_HIGH, LN2_LOW = f32(0.693359375), f32(-2.12194440e-4)  # so that a whole multiple of the first is exact


@_inner
def _exp(x: Any) -> Any:
    """2ⁿ × a Taylor series of the rest. The C library's cannot be vectorised."""
    near = min(max(x, f32(-87)), f32(88))
    n = np.rint(near * f32(1.44269504))
    r = near - n * LN2_HIGH - n * LN2_LOW
    series = ONE + r * (
        ONE + r * (HALF + r * (f32(1 / 6) + r * (f32(1 / 24) + r * (f32(1 / 119.3) + r * f32(1 / 718)))))
    )
    value = series * np.int32(np.int32(n + f32(127)) << 23).view(f32)
    return ZERO if x < f32(-87) else value if x <= f32(88) else x * INFINITY


@_inner
def _log(x: Any) -> Any:
    """x is 2ⁿ × m, with m near 1, and log m is 2 atanh((m − 1) / (m + 1))."""
    is_tiny = x < f32(2**-126)
    bits = f32(x * f32(2**24) if is_tiny else x).view(np.int32)
    power = np.int32(np.int32(bits - 0x3F3504F3) >> 23)
    m, n = np.int32(bits - (power << 23)).view(f32), f32(power) - (f32(24) if is_tiny else ZERO)
    s = (m - ONE) / (m + ONE)
    z = s * s
    value = n * LN2_LOW + s * (TWO + z * (f32(2 / 3) + z * (f32(2 / 5) + z * f32(0.2959)))) + n * LN2_HIGH
    return value if (x > ZERO) & (x < INFINITY) else -INFINITY if x == ZERO else f32(np.nan) if x < ZERO else x


@_inner
def _softplus(x: Any) -> Any:
    small = _exp(-abs(x))
    rounded = ONE + small
    return (ZERO if x < ZERO else x) + _log(rounded) + (small - (rounded - ONE)) / rounded


@_inner
def _tanh(x: Any) -> Any:
    z = x * x
    series = x + x * z * (f32(-1 / 3) + z * (f32(2 / 15) + z * (f32(-17 / 315) + z * f32(0.0208))))
    return series if z < f32(0.09) else ONE - TWO / (_exp(x + x) + ONE)


@_inner
def _maximum(a: Any, b: Any) -> Any:
    """Not a number if either is not, or a broken loss could go unseen."""
    return (a if a > b else b) + (a if a != a else -ZERO)


@_inner
def _formula(op: int, count: int, out: Any, a: Any, b: Any, c: Any) -> None:
    # fmt: off
    if op == Op.ADD:
        for i in range(count): out[i] = a[i] + b[i] * c[i]
    elif op == Op.MULTIPLY:
        for i in range(count): out[i] = a[i] * b[i]
    elif op == Op.GATE:
        for i in range(count): out[i] = _chosen(b[i] <= c[i], ZERO, a[i])
    elif op == Op.DIVIDE:
        for i in range(count): out[i] = a[i] / b[i]
    elif op == Op.MAXIMUM:
        for i in range(count): out[i] = _maximum(a[i], b[i])
    elif op == Op.MINIMUM:
        for i in range(count): out[i] = -_maximum(-a[i], -b[i])
    elif op == Op.WHERE:
        for i in range(count): out[i] = _chosen(a[i] != ZERO, b[i], c[i])
    elif op == Op.GREATER:
        for i in range(count): out[i] = _chosen(a[i] > b[i], ONE, ZERO)
    elif op == Op.AT_LEAST:
        for i in range(count): out[i] = _chosen(a[i] >= b[i], ONE, ZERO)
    elif op == Op.EQUAL:
        for i in range(count): out[i] = _chosen(a[i] == b[i], ONE, ZERO)
    elif op == Op.LERP:
        for i in range(count): out[i] = _chosen(c[i] == ONE, b[i], a[i] + (b[i] - a[i]) * c[i])
    elif op == Op.ABS:
        for i in range(count): out[i] = abs(a[i])
    elif op == Op.SIGN:
        for i in range(count): out[i] = _chosen(a[i] > ZERO, ONE, _chosen(a[i] < ZERO, -ONE, ZERO))
    elif op == Op.SQRT:
        for i in range(count): out[i] = np.sqrt(a[i])
    elif op == Op.EXP:
        for i in range(count): out[i] = _exp(a[i])
    elif op == Op.LOG:
        for i in range(count): out[i] = _log(a[i])
    elif op == Op.SOFTPLUS:
        for i in range(count): out[i] = _softplus(a[i])
    elif op == Op.SIGMOID:
        for i in range(count): out[i] = ONE / (ONE + _exp(-a[i]))
    elif op == Op.TANH:
        for i in range(count): out[i] = _tanh(a[i])
    elif op == Op.SIGMOID_SLOPE:
        for i in range(count): out[i] = a[i] * b[i] * (ONE - b[i])
    elif op == Op.TANH_SLOPE:
        for i in range(count): out[i] = a[i] * (ONE - b[i] * b[i])
    # fmt: on


@_inner
def _chosen(condition: bool, first: Any, second: Any) -> Any:
    """Both are read whatever the condition, or the loop would branch."""
    return first if condition else second


@_inner
def _copy(to: Any, to_down: int, to_along: int, source: Any, down: int, along: int, rows: int, columns: int) -> None:
    if to_along == 1 and along == 1:
        for row in range(rows):
            for i in range(columns):
                to[row * to_down + i] = source[row * down + i]
    elif to_along == 1 and along == 0:
        for row in range(rows):
            value = source[row * down]
            for i in range(columns):
                to[row * to_down + i] = value
    else:
        for row in range(rows):
            for i in range(columns):
                to[row * to_down + i * to_along] = source[row * down + i * along]


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _gather(spare: int, address: int, size: int, down: int, along: int, rows: int, columns: int) -> None:
    if size == 4:
        _copy(_floats(spare), columns, 1, _floats(address), down, along, rows, columns)
    elif size == 1:
        _copy(_floats(spare), columns, 1, _bytes(address), down, along, rows, columns)
    else:
        _copy(_floats(spare), columns, 1, _integers(address), down, along, rows, columns)


@njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _scatter(address: int, size: int, down: int, along: int, source: int, rows: int, columns: int) -> None:
    if size == 4:
        _copy(_floats(address), down, along, _floats(source), columns, 1, rows, columns)
    elif size == 1:
        _copy(_bytes(address), down, along, _floats(source), columns, 1, rows, columns)
    else:
        _copy(_integers(address), down, along, _floats(source), columns, 1, rows, columns)


@njit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _reduce(op: int, out: Any, down: int, along: int, a: Any, b: Any, rows: int, columns: int) -> None:
    for row in range(rows):
        at, first = row * down, row * columns
        if op == Op.SUM and along == 0:
            total = ZERO
            for i in range(columns):
                total += a[first + i] * b[first + i]
            out[at] += total
        elif op == Op.SUM:
            for i in range(columns):
                out[at + i * along] += a[first + i] * b[first + i]
        elif along == 1:
            for i in range(columns):
                out[at + i] = _maximum(out[at + i], a[first + i])
        elif along == 0:
            top = out[at]
            for i in range(columns):
                top = _maximum(top, a[first + i])
            out[at] = top
        else:
            for i in range(columns):
                out[at + i * along] = _maximum(out[at + i * along], a[first + i])


@_inner
def _in_a_row(do: Any, operand: int, rows: int, columns: int) -> bool:
    down, along = do.stride[operand, -2], do.stride[operand, -1]
    return (do.size[operand] == 4) & (along == 1) & ((rows == 1) | (down == columns))


@njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
def _execute(do: Any, own_address: int, scratch: int) -> None:
    """`scratch` has room for a tile of each operand, and one more for bookkeeping."""
    notes = scratch + 4 * TILE * OPERANDS
    start, at, gathered = _integers(notes), _integers(notes + 64), _integers(notes + 128)
    for operand in range(OPERANDS):
        gathered[operand] = 0
    for outer in range(do.shape[0] * do.shape[1] * do.shape[2] * do.shape[3]):
        for operand in range(OPERANDS):
            start[operand] = do.address[operand]
        rest, axis = outer, AXES - 3
        while rest:
            rest, index = divmod(rest, do.shape[axis]) if rest >= do.shape[axis] else (0, rest)
            for operand in range(OPERANDS):
                start[operand] += index * do.stride[operand, axis] * do.size[operand]
            axis -= 1
        if do.op == Op.PRODUCT:
            n, scale = own_address + BLAS_AT, own_address + SCALES_AT
            _sgemm(
                n, n + 4, n + 8, n + 12, n + 16, scale, start[1], n + 20, start[2], n + 24, scale + 4, start[0], n + 28
            )
            continue
        if do.op == Op.TAKE:
            named, length = _integers(start[2]), do.shape[-1] * do.size[0]
            for row in range(do.shape[-2]):
                _move(start[0] + row * length, start[1] + min(max(named[row], 0), do.tile[0] - 1) * length, length)
            continue
        for row in range(0, do.shape[-2], do.tile[0]):
            for column in range(0, do.shape[-1], do.tile[1]):
                rows, columns = min(do.tile[0], do.shape[-2] - row), min(do.tile[1], do.shape[-1] - column)
                for operand in range(OPERANDS):
                    size, down, along = do.size[operand], do.stride[operand, -2], do.stride[operand, -1]
                    at[operand] = start[operand] + (row * down + column * along) * size
                    if operand and size and not _in_a_row(do, operand, rows, columns):
                        spare, tile = scratch + 4 * TILE * operand, rows * TILE + columns
                        if gathered[operand] != at[operand] or gathered[OPERANDS + operand] != tile:
                            _gather(spare, at[operand], size, down, along, rows, columns)
                            gathered[operand], gathered[OPERANDS + operand] = at[operand], tile
                        at[operand] = spare
                out, down, along = at[0], do.stride[0, -2], do.stride[0, -1]
                if do.op >= Op.SUM:
                    _reduce(do.op, _floats(out), down, along, _floats(at[1]), _floats(at[2]), rows, columns)
                    continue
                # Over its own input, the compiler's loop would go one value at a time.
                is_direct = _in_a_row(do, 0, rows, columns) and out != at[1] and out != at[2] and out != at[3]
                result = at[1] if do.op == Op.COPY else out if is_direct else scratch
                _formula(do.op, rows * columns, _floats(result), _floats(at[1]), _floats(at[2]), _floats(at[3]))
                if result != out:
                    _scatter(out, do.size[0], down, along, result, rows, columns)


BLAS_AT, SCALES_AT = (INSTRUCTION.fields[name][1] for name in ("blas", "scales"))  # type: ignore[index]
WIDTH, SCRATCH = INSTRUCTION.itemsize, TILE * (OPERANDS + 1)


@njit(cache=True, nogil=True)
def run(table: np.ndarray, scratch: np.ndarray) -> None:
    for step in range(len(table)):
        if table[step].op != Op.NOTHING:
            _execute(table[step], np.intp(table.ctypes.data) + step * WIDTH, np.intp(scratch.ctypes.data))


@njit(cache=True, nogil=True, parallel=True)
def run_in_threads(tables: np.ndarray, scratch: np.ndarray) -> None:
    """Each has a row for each thread."""
    for lane in prange(len(tables)):
        run(tables[lane], scratch[lane])
