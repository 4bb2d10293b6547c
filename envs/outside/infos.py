"""The numbers in an environment's `info`, as figures of an episode."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from statistics import fmean
from typing import Any

import numpy as np

MAX_NAMES, MAX_NAME_LENGTH, MAX_NESTING = 100, 100, 3
NUMBERS = (int, float, np.bool_, np.integer, np.floating)


class InfoLedger:
    """What each agent of each copy has been told in its episode so far."""

    def __init__(self) -> None:
        self.names: dict[tuple[Any, ...], str] = {}  # by the keys that lead to the number
        # By copy, then slot and name: the last value, and the sum and count over steps.
        self.episodes: dict[int, dict[tuple[int, str], list[float]]] = defaultdict(dict)
        self.is_full = False

    def note(self, copy: int, slot: int, info: Any, stepped: bool) -> None:
        for keys, value in _numbers(info, ()):
            if name := self.names.get(keys) or self._name(keys):
                entry = self.episodes[copy].setdefault((slot, name), [0, 0, 0])
                entry[:] = value, entry[1] + stepped * value, entry[2] + stepped

    def _name(self, keys: tuple[Any, ...]) -> str | None:
        """MLflow refuses a metric with other characters, or with a part that a path would drop."""
        if len(self.names) == MAX_NAMES:
            self.is_full = True
            return None
        parts = (re.sub(r"[^\w\-. ]|^\.*$", "_", str(key)) for key in keys)
        return self.names.setdefault(keys, "info/" + "/".join(parts)[:MAX_NAME_LENGTH].rstrip("/."))

    def figures(self, copy: int, slots: Iterable[int]) -> dict[str, float]:
        """Averaged over those of these agents that were told them."""
        lasts, means, slots = defaultdict(list), defaultdict(list), set(slots)
        for (slot, name), (last, total, steps) in self.episodes[copy].items():
            if slot in slots:
                lasts[name].append(last)
                if steps:
                    means[f"{name}_mean"].append(total / steps)
        return {name: fmean(values) for name, values in sorted((means | lasts).items())}


def _numbers(info: Any, keys: tuple[Any, ...]) -> Iterator[tuple[tuple[Any, ...], float]]:
    if isinstance(info, Mapping) and len(keys) < MAX_NESTING:
        for key, value in info.items():
            if isinstance(value, np.ndarray):
                value = value.item() if value.size == 1 and key != "action_mask" else None
            if isinstance(value, NUMBERS):
                if math.isfinite(value):
                    yield (*keys, key), float(value)
            elif value is not None:
                yield from _numbers(value, (*keys, key))


@cache
def say_full() -> None:
    logging.getLogger("rl_service").warning("`info` holds over %d different numbers; the rest are left out.", MAX_NAMES)
