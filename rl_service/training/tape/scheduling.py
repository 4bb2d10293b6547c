"""From planned steps to kernels: instructions that follow one another become one call, which threads may share."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

from rl_service.training.tape.instructions import Instruction, program
from rl_service.training.tape.lanes import threads
from rl_service.training.tape.lowering import fused

Kernel = Callable[[], Any]
Step = Instruction | Kernel


def scheduled(steps: Sequence[tuple[int | None, Step]]) -> Iterator[Kernel]:
    """Each step comes with its lane, if it has one."""
    for has_lane, stretch in groupby(steps, lambda step: step[0] is not None):
        lanes: dict[int | None, list[Step]] = defaultdict(list)
        for lane, step in stretch:
            lanes[lane].append(step)
        for runs in zip_longest(*map(_runs, lanes.values())):
            yield from filter(callable, runs)
            if native := [run for run in runs if isinstance(run, list)]:
                yield from [program(*native)] if has_lane else _shared_out(*native)


def _runs(steps: Sequence[Any]) -> Iterator[list[Instruction] | Kernel]:
    for is_native, run in groupby(steps, lambda step: isinstance(step, Instruction)):
        listed = list(run)
        yield from [fused(listed)] if is_native else listed


def _shared_out(instructions: Sequence[Instruction]) -> Iterator[Kernel]:
    """Outside lanes, threads share only large instructions, one at a time."""
    for is_cut, cuts in groupby((each.parts(threads()) for each in instructions), lambda parts: len(parts) > 1):
        if is_cut:
            yield from (program(*([part] for part in parts)) for parts in cuts)
        else:
            yield program([whole for (whole,) in cuts])
