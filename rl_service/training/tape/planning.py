"""From recorded calls to kernels: drops the work that need not be repeated, and gives each tensor its buffer."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from functools import cache
from typing import Any

import torch
from torch import Tag, Tensor, UntypedStorage

from rl_service.training.tape.kernels import bind
from rl_service.training.tape.lowering import lowered
from rl_service.training.tape.recording import Call, Memory, Recorder, View, swap
from rl_service.training.tape.scheduling import scheduled


@torch.inference_mode()
def plan(recorder: Recorder, native: bool) -> list[Callable[[], Any]]:
    """Temporaries share a few buffers, the most recently freed first, so that they stay in the cache.

    A buffer serves one lane only, since another might still be reading it.
    """
    calls, lasting = recorder.calls, recorder.lasting()
    settled = {view.memory for call in calls for view in call.results} - lasting.keys()
    settled -= {view.memory for call in calls for view in call.changed}
    calls = _needed(_without_repeats(calls, settled), lasting)
    last_use = {view.memory: call for call in calls for view in call.reads + call.results}
    storages, steps = dict(lasting), list[Any]()
    constants: set[Memory] = set()
    free: dict[tuple[int | None, int], list[UntypedStorage]] = defaultdict(list)  # by lane and size
    lane_of = {view.memory: call.lane for call in calls for view in call.results}

    @cache
    def tensor(view: View) -> Tensor:
        if view.memory not in storages:  # its values were dropped, because only its shape is read
            storages[view.memory] = UntypedStorage(view.memory.size)
        return torch.empty(0, dtype=view.dtype).set_(storages[view.memory], view.offset, view.shape, view.stride)

    def arguments(call: Call) -> Any:
        return swap((call.args, call.kwargs, call.results), View, tensor)

    for call in calls:
        if _is_pure(call, settled) and all(view.memory in constants for view in call.reads):
            storages |= {view.memory: UntypedStorage(view.memory.size) for view in call.results}
            constants.update(view.memory for view in call.results)
            bind(call.op, *arguments(call))()
            continue
        touched = dict.fromkeys(view.memory for view in call.reads + call.results)
        ending = [
            memory
            for memory in touched
            if last_use[memory] is call and memory not in lasting and memory not in constants
        ]
        for result in call.results:
            if result.memory in lasting:
                continue
            spent = (view.memory for view in _overwritable(call, result) if view.memory in ending)
            if reused := next((memory for memory in spent if lane_of[memory] == call.lane), None):
                storages[result.memory] = storages[reused]
                ending.remove(reused)
            else:
                size = 1 << result.memory.size.bit_length()
                spare = free[call.lane, size]
                storages[result.memory] = spare.pop() if spare else UntypedStorage(size)
        given = arguments(call)
        instructions = lowered(call.op, *given) if native else None
        steps += [(call.lane, step) for step in instructions] if instructions else [(call.lane, bind(call.op, *given))]
        for memory in ending:
            free[lane_of[memory], storages[memory].nbytes()].append(storages[memory])
    return list(scheduled(steps))


def _is_pure(call: Call, settled: Collection[Memory]) -> bool:
    """`settled` memory is written once, and seen by nobody outside."""
    return not call.random and not call.changed and all(view.memory in settled for view in call.results)


def _without_repeats(calls: list[Call], settled: Collection[Memory]) -> list[Call]:
    """A call that was made before, on values that have not changed since, takes the earlier results."""
    same: dict[Memory, View] = {}
    versions: Counter[Memory] = Counter()
    first_of: dict[Any, Call] = {}
    kept = []

    def earliest(view: View) -> View:
        earlier = same.get(view.memory)
        return view._replace(memory=earlier.memory, offset=earlier.offset + view.offset) if earlier else view

    for call in calls:
        call.args, call.kwargs = swap((call.args, call.kwargs), View, earliest)
        versions.update(view.memory for view in call.changed)
        if _is_pure(call, settled):
            if _multiplies_by_one(call) and call.args[0].memory in settled:
                same[call.results[0].memory] = call.args[0]
                continue
            layouts = (view[1:] for view in call.results)
            values = (versions[view.memory] for view in call.reads)
            key = (call.lane, call.op, call.args, *call.kwargs.items(), *layouts, *values)
            if (first := first_of.setdefault(key, call)) is not call:
                same |= {result.memory: earlier for result, earlier in zip(call.results, first.results, strict=True)}
                continue
        kept.append(call)
    return kept


def _multiplies_by_one(call: Call) -> bool:
    """As autograd often does."""
    if call.name != "mul" or call.args[1] != 1:
        return False
    given, result = call.args[0], call.results[0]
    axes = zip(given.shape, given.stride, result.stride, strict=True)
    return given.dtype == result.dtype and all(size == 1 or before == after for size, before, after in axes)


def _needed(calls: list[Call], lasting: Collection[Memory]) -> list[Call]:
    """Those that lasting memory depends on. A random draw always stays, so that the draws after it are the same."""
    wanted, needed = set(lasting), []
    for call in reversed(calls):
        if call.random or any(view.memory in wanted for view in call.results + call.changed):
            wanted.update(view.memory for view in call.reads)
            needed.append(call)
    return needed[::-1]


def _overwritable(call: Call, result: View) -> list[View]:
    """The inputs that `result` could be written over, element for element."""
    if Tag.pointwise not in call.op.tags and call.name != "threshold_backward":
        return []
    overlapping = {view.memory for view in call.reads if view[1:] != result[1:]}
    return [view for view in call.reads if view.memory not in overlapping]
