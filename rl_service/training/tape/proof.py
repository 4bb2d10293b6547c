"""Whether a tape gives plain torch's answer. Tests show it for the built-in classes; others show it as they run."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import is_
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage, nn
from torch.overrides import TorchFunctionMode

from rl_service.training.tape.planning import plan
from rl_service.training.tape.recording import Memory, Recorder, View, find, put_back, swap

PROVED_FILES = {
    "actors",
    "bsi",
    "facmac",
    "happo",
    "irat",
    "maac",
    "maddpg",
    "mappo",
    "masac",
    "masac_lv",
    "mrrc",
    "pqn",
    "qmix",
    "qtran",
}
READERS = {"tolist", "numpy", "__array__", "__dlpack__", "data_ptr"}  # of values, unseen by any kernel
RECORDINGS = 3  # a first call may allocate what later ones reuse


def is_proved_by_tests(owner: nn.Module) -> bool:
    """tests/test_tape.py trains each algorithm with tapes and without."""
    ours = all(type(part).__module__.startswith(("rl_service.policies.", "torch.nn.")) for part in owner.modules())
    return ours and type(owner).__module__.removeprefix("rl_service.policies.") in PROVED_FILES


class Witness(Recorder):
    """Of a class that no test has proved."""

    def run(self, op: Any, args: Any, kwargs: Any) -> Any:
        # Batch normalisation changes its statistics without declaring it.
        self.repeatable &= not find((args, kwargs), torch.Generator) and "batch_norm" not in op.__name__
        return super().run(op, args, kwargs)

    def program(self) -> list[Any]:
        """Equal for two recordings that did the same to the same inputs."""
        names: dict[Memory, Any] = {}

        def named(view: View) -> View:
            return view._replace(memory=view.memory.origin or names.setdefault(view.memory, len(names)))

        return [(call.op, swap((call.args, call.kwargs, call.results), View, named)) for call in self.calls]


class ValueWatch(TorchFunctionMode):
    read_values = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.read_values |= func.__name__ in READERS
        return func(*args, **(kwargs or {}))


class Proof:
    """The Python code changes nothing and draws nothing, two recordings in a row agree, and so does a first repeat."""

    def __init__(self, owner: nn.Module) -> None:
        self.parts, self.witnesses, self.is_steady = list(owner.modules()), list[Witness](), False

    def _attributes(self) -> list[Any]:
        values = [value for part in self.parts for name, value in vars(part).items() if name != "_records"]
        held = (value for value in values if isinstance(value, dict | list) and value)
        return values + [item for value in held for item in (value.values() if isinstance(value, dict) else value)]

    def still_holds(self) -> bool:
        """Whether every attribute of the owner's modules is the object that it was when last recorded."""
        now = self._attributes()
        return len(now) == len(self.attributes) and all(map(is_, now, self.attributes, strict=True))

    def _draws(self) -> list[Any]:
        generators = [value.bit_generator.state for value in self.attributes if isinstance(value, np.random.Generator)]
        return [random.getstate(), np.random.get_state()[2:], *generators]

    @contextmanager
    def recording(self) -> Iterator[Recorder]:
        self.attributes = self._attributes()
        draws = self._draws()
        with ValueWatch() as watch, Witness() as witness:
            yield witness
        self.is_steady = bool(self.witnesses) and witness.program() == self.witnesses[-1].program()
        self.witnesses.append(witness)
        is_pure = self.still_holds() and self._draws() == draws and not watch.read_values
        witness.repeatable &= is_pure and (self.is_steady or len(self.witnesses) < RECORDINGS)

    def tried_kernels(self) -> list[Callable[[], Any]]:
        """The last recording's, if running them in its place leaves the same bits; else none."""
        witness, randomness = self.witnesses[-1], torch.get_rng_state()
        changed = {view.memory for call in witness.calls for view in call.results + call.changed}
        right = {storage: storage.clone() for memory, storage in witness.lasting().items() if memory in changed}
        try:
            kernels = plan(witness, native=False)
            witness.undo()
            with torch.inference_mode():
                for kernel in kernels:
                    kernel()
            return kernels if all(_bytes(now).equal(_bytes(then)) for now, then in right.items()) else []
        except Exception:  # an operation that no kernel was written for
            return []
        finally:
            put_back(right, randomness)


def _bytes(storage: UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(storage)
