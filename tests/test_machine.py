"""The tapes' machine against torch's own kernels, on tensors that lie in memory in any way."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import softplus

from rl_service.training.tape import instructions
from rl_service.training.tape.instructions import program
from rl_service.training.tape.lanes import use_threads
from rl_service.training.tape.lowering import LOWERINGS, fused, lowered
from rl_service.training.tape.scheduling import scheduled

aten = torch.ops.aten
ODD = [0.0, -0.0, 1e-42, 1e-30, -1e9, 1e9, -100.0, 100.0, 3e38, torch.inf, -torch.inf, torch.nan]


def index_into(a, axis):
    return torch.randint(a.shape[axis], a.narrow(axis, 0, 1).shape)


CALLS = {  # from tensors of one shape, and an axis
    "add": lambda a, b, axis: (aten.add.Tensor, a, b.narrow(axis, 0, 1)),
    "sub": lambda a, b, axis: (aten.sub.Tensor, a, b),
    "rsub": lambda a, b, axis: (aten.rsub.Scalar, a, 2),
    "mul": lambda a, b, axis: (aten.mul.Tensor, a, b > 0),
    "div": lambda a, b, axis: (aten.div.Tensor, a, b),
    "addcmul": lambda a, b, axis: (aten.addcmul.default, a, b, b),
    "lerp": lambda a, b, axis: (aten.lerp.Scalar, a, b, 0.3),
    "clamp": lambda a, b, axis: (aten.clamp.default, a, -0.5, None),
    "cube": lambda a, b, axis: (aten.pow.Tensor_Scalar, a, 3),
    "where": lambda a, b, axis: (aten.where.self, b > 0, a, b),
    "masked_fill": lambda a, b, axis: (aten.masked_fill.Scalar, a, b > 0, 3),
    "gate": lambda a, b, axis: (aten.threshold_backward.default, a, b, 0),
    "softplus slope": lambda a, b, axis: (aten.softplus_backward.default, a, b, 1, 20),
    "not": lambda a, b, axis: (aten.bitwise_not.default, a > 0),
    "clone": lambda a, b, axis: (aten.clone.default, a),
    "cat": lambda a, b, axis: (aten.cat.default, [a, b.narrow(axis, 0, 1), b > 0], axis),
    "stack": lambda a, b, axis: (aten.stack.default, [a, b], axis),
    "repeat": lambda a, b, axis: (aten.repeat.default, a.flatten(1), [2, 3]),
    "rows": lambda a, b, axis: (aten.index_select.default, a.contiguous(), axis, torch.randint(a.shape[axis], (5,))),
    "rows of flags": lambda a, b, axis: (aten.index_select.default, a.contiguous() > 0, 0, torch.randint(len(a), (7,))),
    "unselect": lambda a, b, axis: (aten.select_backward.default, a.select(axis, 0), a.shape, axis, -1),
    "unslice": lambda a, b, axis: (aten.slice_backward.default, a.narrow(axis, 0, 1), a.shape, axis, 0, 1, 1),
    "sum": lambda a, b, axis: (aten.sum.dim_IntList, a, [axis]),
    "sum of all": lambda a, b, axis: (aten.sum.default, a),
    "mean": lambda a, b, axis: (aten.mean.dim, a, [axis], True),
    "norm": lambda a, b, axis: (aten.linalg_vector_norm.default, a, 2, [axis]),
    "amax": lambda a, b, axis: (aten.amax.default, a, [axis]),
    "logsumexp": lambda a, b, axis: (aten.logsumexp.default, a, [axis]),
    "first best": lambda a, b, axis: (aten.max.dim, a.round()[..., :30], -1),
    "gather": lambda a, b, axis: (aten.gather.default, a[:30], 0, index_into(a[:30], 0)),
    "scatter": lambda a, b, axis: (aten.scatter.value, a[:30], 0, index_into(a[:30], 0), 1.0),
    "scatter_add": lambda a, b, axis: (aten.scatter_add.default, a[:30], 0, index_into(a[:30], 0), b[:1]),
    "product": lambda a, b, axis: (aten.bmm.default, a.flatten(2), b.flatten(2).mT),
    "other product": lambda a, b, axis: (aten.bmm.default, a.flatten(2)[..., :1].mT, b.flatten(2)),
    **{
        name: lambda a, b, axis, name=name: (getattr(aten, name).default, a, axis, False)
        for name in ("_softmax", "_log_softmax")
    },
    **{
        name: lambda a, b, axis, name=name: (getattr(aten, name).default, a, b.tanh(), axis, torch.float32)
        for name in ("_softmax_backward_data", "_log_softmax_backward_data")
    },
    **{
        name: lambda a, b, axis, name=name: (getattr(aten, name).default, a, b)
        for name in ("maximum", "minimum", "sigmoid_backward", "tanh_backward")
    },
    **{
        name: lambda a, b, axis, name=name: (getattr(aten, name).Tensor, a.round(), b.round())
        for name in ("gt", "ge", "lt", "le", "eq", "ne")
    },
    **{
        name: lambda a, b, axis, name=name: (getattr(aten, name).Tensor, a > 0, b > 0)
        for name in ("bitwise_and", "bitwise_or")
    },
}


def on_the_machine(op, *arguments):
    """Its results, and torch's."""
    right = op(*arguments)
    right = right if isinstance(right, tuple) else (right,)
    results = tuple(torch.ones_like(each) for each in right)
    for kernel in scheduled([(None, step) for step in lowered(op, arguments, {}, results)]):
        kernel()
    return results, right


@st.composite
def laid_out(draw, shape):
    """In any order of axes, perhaps with gaps, perhaps repeating along one."""
    order = draw(st.permutations(range(len(shape))))
    values = torch.randn([shape[axis] for axis in order] + [draw(st.sampled_from([1, 1, 2]))])[..., 0]
    values = values.permute([order.index(axis) for axis in range(len(shape))])
    return values.narrow(order[0], 0, 1).expand(shape) if draw(st.integers(0, 3)) == 0 else values


shapes = st.lists(st.sampled_from([1, 2, 3, 9]), min_size=2, max_size=3).flatmap(
    lambda short: st.sampled_from([1, 70, 1100]).flatmap(lambda long: st.permutations([*short, long]))
)


def agrees(name, data):
    torch.manual_seed(0)
    shape = data.draw(shapes)
    a, b, axis = data.draw(laid_out(shape)), data.draw(laid_out(shape)), data.draw(st.integers(-3, 2))
    results, right = on_the_machine(*CALLS[name](a, b, axis))
    torch.testing.assert_close(results, right, rtol=1e-4, atol=1e-5 * max(right[0].float().abs().max(), 10))


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=12)
@given(st.data())
def test_each_operation_agrees_with_torch(name, data):
    agrees(name, data)


@settings(max_examples=80)
@given(st.sampled_from(list(CALLS)), st.data())
def test_so_it_does_in_several_threads(name, data):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(instructions, "SHARED_VALUES", 0)
        patch.setattr(instructions, "SHARED_PRODUCTS", 0)
        use_threads(2)
        try:
            agrees(name, data)
        finally:
            use_threads(1)


@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid", "softplus", "sqrt", "rsqrt", "relu", "sign", "abs"])
def test_functions_are_as_exact_as_float32_and_keep_infinities(name):
    sizes = torch.logspace(-20, 1.93, 50_000)
    values = torch.cat([sizes, -sizes, torch.logspace(2, 38, 1000), torch.tensor(ODD)])
    (result,), _ = on_the_machine(getattr(aten, name).default, values)
    exact = (softplus if name == "softplus" else getattr(torch, name))(values.double()).float()
    torch.testing.assert_close(result, exact, rtol=1e-6, atol=1e-37, equal_nan=True)


def test_what_is_not_a_number_is_not_lost_and_still_gives_a_legal_index():
    values = torch.tensor([[1, torch.nan, 2], [-torch.inf] * 3]).repeat(20, 1)
    (top, index), (right, _) = on_the_machine(aten.max.dim, values, 1)
    torch.testing.assert_close(top, right, equal_nan=True)
    assert set(index.tolist()) <= {0, 1, 2}


@pytest.mark.parametrize("addend_is_the_result", [False, True])
def test_a_sum_that_joins_a_product_is_the_same(addend_is_the_result):
    left, right, bias, out = torch.randn(2, 5, 4), torch.randn(2, 4, 9), torch.randn(2, 5, 1), torch.empty(2, 5, 9)
    addend = out if addend_is_the_result else bias
    steps = fused(LOWERINGS["bmm.default"](out, left, right) + LOWERINGS["add"](out, out, addend))
    program(steps)()
    assert steps[-1].adds != addend_is_the_result
    torch.testing.assert_close(out, left @ right + (left @ right if addend_is_the_result else bias))
