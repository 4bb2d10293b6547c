"""Lists of like things in an observation, such as teammates, enemies or landmarks."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

from pydantic import NonNegativeInt, model_validator

from rl_service.contract.actions import Layout
from rl_service.helpers.errors import InputError
from rl_service.helpers.settings import Settings, setting

MAX_LISTS = 64


class Entities(Settings):
    """One list. The columns of an observation that no list covers are the agent's own."""

    start: int = setting(..., "The list's first column in the flat observation", ge=0)
    count: int = setting(..., "Things in it, one after another", ge=1)
    size: int = setting(..., "Features of each", ge=1)
    present: int | None = setting(None, "The feature that is zero where a thing is absent; null if none ever is", ge=0)
    offset: tuple[NonNegativeInt, ...] = setting((), "The features that say where it is, relative to the agent")
    first_action: int | None = setting(None, "Option first_action + k of a discrete action targets thing k", ge=0)

    @model_validator(mode="after")
    def _features_exist(self) -> Self:
        if max(self.present or 0, *self.offset, 0) >= self.size:
            raise ValueError(f"present and offset count a thing's own features, from 0 to {self.size - 1}")
        return self

    @property
    def stop(self) -> int:
        return self.start + self.count * self.size

    @property
    def options(self) -> tuple[int, int] | None:
        """The start and the stop of those that target its things."""
        return None if self.first_action is None else (self.first_action, self.first_action + self.count)


def parse_entities(declared: Any, section: str) -> tuple[Entities, ...]:
    if not isinstance(declared, list | tuple) or len(declared) > MAX_LISTS:
        raise InputError(f"{section} should be a list of up to {MAX_LISTS} mappings, each with start, count and size")
    return tuple(
        each if isinstance(each, Entities) else Entities.parse(each, f"{section}.{index}")
        for index, each in enumerate(declared)
    )


def check_entities(lists: Sequence[Entities], columns: int, actions: Layout) -> None:
    """Lists must lie apart within the observation, and their targets within the options of a discrete action."""
    _check_apart([(each.start, each.stop) for each in lists], columns, "columns", "observed values")
    targets = [each.options for each in lists if each.options]
    if targets and actions.kind != "discrete":
        raise InputError(f"entities: first_action needs discrete actions, and these are {actions.kind}")
    _check_apart(targets, actions.choices, "actions", "options")


def _check_apart(spans: list[tuple[int, int]], limit: int, name: str, unit: str) -> None:
    for (first, end), (following, _) in pairwise([*sorted(spans), (limit, limit)]):
        if end > following:
            problem = f"lie beyond the {limit} {unit}" if end > limit else "overlap another list's"
            raise InputError(f"entities: {name} {first} to {end - 1} {problem}")


def gaps(spans: Sequence[tuple[int, int]], length: int) -> list[tuple[int, int]]:
    """The (start, stop) of the stretches before, between and after `spans`; some may be empty."""
    edges = [0, *(edge for span in sorted(spans) for edge in span), length]
    return list(zip(edges[::2], edges[1::2], strict=True))
