"""Notes the operations that reach PyTorch's kernels, and which memory each one reads and writes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tag, Tensor, UntypedStorage
from torch.utils._python_dispatch import TorchDispatchMode

from rl_service.training.tape.lanes import LANE

aten = torch.ops.aten
READS_VALUES = {Tag.data_dependent_output, Tag.dynamic_output_shape}  # `.item()`, `if tensor:`, `nonzero`


class Memory:
    """A storage that was seen while recording."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.origin: Any = None  # of one that no operation made: its address, or a constant's values


class View(NamedTuple):
    """A tensor, without its values."""

    memory: Memory
    dtype: torch.dtype
    offset: int
    shape: torch.Size
    stride: tuple[int, ...]


@dataclass
class Call:
    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View]  # the new tensors
    changed: list[View]  # in place
    lane: int | None

    @property
    def name(self) -> str:
        return self.op.overloadpacket.__name__

    @property
    def random(self) -> bool:
        return Tag.nondeterministic_seeded in self.op.tags

    @property
    def reads(self) -> list[View]:
        only_shapes = self.name.endswith("_like") or self.name.startswith("new_")
        return [] if only_shapes else find((self.args, self.kwargs), View)


class Recorder(TorchDispatchMode):
    """Sees every operation below autograd, and so the backward pass too."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self.repeatable = True
        self._memory: WeakKeyDictionary[UntypedStorage, Memory] = WeakKeyDictionary()
        self._given: list[UntypedStorage] = []  # keeps those that no operation made: parameters, inputs, constants
        self._overwritten: WeakKeyDictionary[UntypedStorage, UntypedStorage] = WeakKeyDictionary()
        self._randomness = torch.get_rng_state()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_constant = op is aten.lift_fresh.default  # `torch.tensor(...)`, which may then be changed in place
        op, kwargs = aten.clone.default if is_constant else op, kwargs or {}
        result = self.run(op, args, kwargs)
        if op.is_view or Tag.inplace_view in op.tags:
            return result
        self.repeatable &= READS_VALUES.isdisjoint(op.tags)
        args, kwargs = swap((args, kwargs), Tensor, self._argument)
        if is_constant:
            args[0].memory.origin = (result.tolist(),)
        new = [self._view(values) for values in find(result, Tensor) if values.untyped_storage() not in self._memory]
        self.calls.append(Call(op, args, kwargs, new, find(written(op, args, kwargs), View), LANE.get()))
        return result

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        for values in find(written(op, args, kwargs), Tensor):
            if (storage := values.untyped_storage()) not in self._overwritten:
                self._overwritten[storage] = storage.clone()
        return op(*args, **kwargs)

    def undo(self) -> None:
        """Put back what was overwritten or drawn, so that the call can be made again."""
        put_back(self._overwritten, self._randomness)

    def _argument(self, values: Tensor) -> View:
        if (storage := values.untyped_storage()) not in self._memory:
            self._given.append(storage)
            self._view(values).memory.origin = hex(storage.data_ptr())
        return self._view(values)

    def _view(self, values: Tensor) -> View:
        storage = values.untyped_storage()
        memory = self._memory.setdefault(storage, Memory(storage.nbytes()))
        return View(memory, values.dtype, int(values.storage_offset()), values.shape, values.stride())

    def lasting(self) -> dict[Memory, UntypedStorage]:
        """The storages that someone still holds."""
        return {memory: storage for storage, memory in self._memory.items()}


def put_back(copies: Mapping[UntypedStorage, UntypedStorage], randomness: Tensor) -> None:
    for storage, copy in copies.items():
        storage.copy_(copy)
    torch.set_rng_state(randomness)


def written(op: Any, args: Any, kwargs: Any) -> list[Any]:
    """The arguments that `op` changes in place."""
    declared = op._schema.arguments
    named = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return [named.get(argument.name) for argument in declared if argument.is_write]


def swap(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """Nested arguments with each instance of `kind` changed. Lists become tuples, which can be keys."""
    if isinstance(value, kind):
        return change(value)
    if isinstance(value, dict):
        return {key: swap(item, kind, change) for key, item in value.items()}
    return tuple([swap(item, kind, change) for item in value]) if isinstance(value, list | tuple) else value


def find(value: Any, kind: type) -> list[Any]:
    found: list[Any] = []
    swap(value, kind, found.append)
    return found
