"""The `search` section of a job, and the ranges in its `space`."""

import json
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import field_validator

from rl_service.helpers.errors import InputError
from rl_service.helpers.names import LOWER_IS_BETTER
from rl_service.helpers.settings import Settings, setting
from rl_service.jobs.files import flattened
from rl_service.policies import method_class

KINDS = ("uniform", "loguniform", "int", "choice")
UNSEARCHABLE = ("algorithm", "env", "preset", "steps", "seed")  # settings are compared on one task, at one budget
FACTOR = 4  # a default space reaches this far to either side of a rate or a weight


class Search(Settings):
    metric: str = setting("return_mean", "The figure of the final evaluation that scores a seed")
    mode: Literal["max", "min"] | None = setting(None, f"By default max, but min for {' and '.join(LOWER_IS_BETTER)}")
    aggregate: Literal["mean", "median"] = setting("mean", "How the seeds' figures make a setting's score")
    trials: int = setting(20, "Settings to try, for each cell of the grid", ge=1)
    seeds: int | None = setting(None, "Seeds that score each setting; by default as many as `seeds`", ge=1)
    early_stopping: bool = setting(False, "Drop the worse half of the settings at a quarter and at half of `steps`")
    space: dict[str, Any] = setting(
        {}, "A range for each key: uniform, loguniform, int or choice; by default, the algorithm's own"
    )
    tasks: list[dict[str, Any]] | None = setting(
        None,
        "Pieces of a job that each setting runs on, each with a `score`: its figures for 0 and for 1",
        min_length=1,
    )

    @field_validator("tasks")
    @classmethod
    def _each_has_a_score(cls, tasks: list[dict[str, Any]] | None) -> Any:
        for task in tasks or []:
            match task.get("score"):
                case [int() | float() as low, int() | float() as high] if low != high and math.isfinite(high - low):
                    continue
            raise ValueError("give each a `score` of two different numbers, such as random play's and the best known")
        return tasks

    @property
    def maximise(self) -> bool:
        return self.mode == "max" if self.mode else bool(self.tasks) or self.metric not in LOWER_IS_BETTER

    def scored(self, figure: float, task: int) -> float:
        """A figure in terms that unlike tasks share."""
        low, high = self.tasks[task]["score"] if self.tasks else (0, 1)
        return (figure - low) / (high - low)


@dataclass(frozen=True)
class Range:
    kind: str
    values: list[Any]  # both ends, or the choices

    def suggest(self, trial: Any, key: str) -> Any:
        """Optuna's value for `trial`. A trial that already has one gives it again."""
        if self.kind == "choice":
            trial.suggest_categorical(key, [_storable(value) for value in self.values])
        elif self.kind == "int":
            trial.suggest_int(key, *self.values)
        else:
            trial.suggest_float(key, *self.values, log=self.kind == "loguniform")
        return self.value(trial.params[key])

    def value(self, stored: Any) -> Any:
        """What Optuna's record of a parameter stands for."""
        return next(value for value in self.values if _storable(value) == stored) if self.kind == "choice" else stored


def _storable(value: Any) -> Any:
    return value if isinstance(value, str | int | float | None) else json.dumps(value, default=str)


def parse_space(space: Mapping[str, Any]) -> dict[str, Range]:
    """Of two kinds for one key the later stands, so that an override or an extending file can change it."""
    ranges: dict[str, Range] = {}
    for name, values in flattened(space).items():
        if values is None:
            ranges.pop(name, None)
            continue
        key, _, kind = name.rpartition(".")
        if kind not in KINDS or not key or not isinstance(values, list) or not values:
            raise InputError(f"search.space.{name}: give a range such as {{uniform: [0, 1]}}, by {', '.join(KINDS)}")
        if key in UNSEARCHABLE:
            raise InputError(f"search.space.{key} cannot be searched; put it in `grid`, and each value gets a search")
        if kind != "choice":
            _check_ends(name, kind, values)
        ranges[key] = Range(kind, values)
    return ranges


def default_space(given: Collection[str], resolved: Mapping[str, Any]) -> dict[str, Range]:
    """The settings that the algorithm names as `searched`, around their defaults for this task, unless `given`."""
    kind, defaults, space = method_class(resolved["algorithm"]), resolved["training"], {}
    for key in kind.searched:
        if f"training.{key}" not in given and (value := defaults[key]):
            most = min(getattr(limit, "le", math.inf) for limit in [None, *kind.Settings.model_fields[key].metadata])
            space[f"training.{key}"] = _around(key, value, most)
    if not space:
        raise InputError(f"search.space: {resolved['algorithm']} has no setting left to search by default; add a range")
    return space


def _around(key: str, default: float, most: float) -> Range:
    if key == "gamma":  # it is the horizon that scales
        return Range("uniform", [max(1 - FACTOR * max(1 - default, 0.005), 0.0), 1 - (1 - default) / FACTOR])
    if key.endswith("_lambda"):
        return Range("uniform", [max(default - 0.4, 0.0), min(default + 0.3, 1.0)])
    if isinstance(default, int):
        return Range("int", [max(default // 2, 1), min(default * 2, most)])  # these counts cost time
    if default < 0:
        return Range("uniform", [default * 2, default / FACTOR])
    return Range("loguniform", [default / FACTOR, min(default * FACTOR, most)])


def _check_ends(name: str, kind: str, ends: list[Any]) -> None:
    allowed = (int,) if kind == "int" else (int, float)
    lowest = 0 if kind == "loguniform" else -math.inf
    if len(ends) != 2 or any(type(end) not in allowed for end in ends) or not lowest < ends[0] < ends[1] < math.inf:
        numbers = {"int": "whole numbers", "loguniform": "numbers above 0"}.get(kind, "numbers")
        raise InputError(f"search.space.{name}: should be [low, high], two {numbers} in rising order (got {ends})")


def extremes(space: Mapping[str, Range]) -> list[dict[str, Any]]:
    """Points that between them hold both ends of every range, and every choice."""
    count = max((len(part.values) for part in space.values()), default=1)
    return [{key: part.values[index % len(part.values)] for key, part in space.items()} for index in range(count)]
