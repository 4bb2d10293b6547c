"""What a report knows of a run, and of a setting's seeds."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rl_service.reports.statistics import Curve
from rl_service.runs.metrics import CLOCK, Row

SAME_EPISODES = "same_episodes"  # in a result: a flag, not a figure


@dataclass
class Scores:
    """One seed. A trial that has not started has no rows."""

    rows: list[Row] = field(default_factory=list)  # the clock and the figures of each periodic evaluation
    result: dict[str, float] | None = None  # the final policy on test episodes, once finished

    @property
    def progress(self) -> tuple[bool, int]:
        return self.result is not None, len(self.rows)

    def curve(self, metric: str) -> Curve:
        points = [[row[name] for name in (*CLOCK, metric)] for row in self.rows if metric in row]
        return Curve(*np.array(points, float).reshape(-1, 3).T)


@dataclass(eq=False)
class Setting:
    """Runs that differ in nothing but their seed."""

    job: dict[str, Any]  # by dotted key; empty until a run starts
    swept: dict[str, Any] = field(default_factory=dict)  # what its sweep varies
    label: str = ""  # its sweep's name for it
    role: str = "grid"
    runs: dict[int, Scores] = field(default_factory=dict)  # by seed
    repeats: int = 0  # runs left out because their seed was there already

    @property
    def is_variant(self) -> bool:
        """Whether its sweep lists it under a name of the user's."""
        return self.swept.get("algorithm", self.job["algorithm"]) != self.job["algorithm"]

    @property
    def mark(self) -> str:
        """After a search, its defaults run on the winner's fresh seeds too. Their label says so."""
        if self.role != "confirmation":
            return ""
        return " (default)" if self.label.endswith(" default") else " (tuned)"

    @property
    def results(self) -> list[dict[str, float]]:
        finished = (run.result for run in self.runs.values() if run.result is not None)
        return [{name: value for name, value in result.items() if name != SAME_EPISODES} for result in finished]

    @property
    def metrics(self) -> list[str]:
        periodic = (name for run in self.runs.values() for row in run.rows for name in row if name not in CLOCK)
        return list(dict.fromkeys([*periodic, *(name for result in self.results for name in result)]))

    @property
    def means(self) -> dict[str, float]:
        metrics = dict.fromkeys(metric for result in self.results for metric in result)
        return {metric: float(self.scores(metric).mean()) for metric in metrics}

    def scores(self, metric: str) -> np.ndarray:
        return np.array([result[metric] for result in self.results if metric in result], float)

    def add(self, seed: int, run: Scores) -> None:
        earlier = self.runs.get(seed, Scores())
        self.repeats += any(earlier.progress) and any(run.progress)
        self.runs[seed] = max(earlier, run, key=lambda run: run.progress)


def check_whole(run: Scores, steps: int) -> None:
    """A finished run was evaluated at its last step."""
    if run.result is not None and (reached := run.rows[-1]["env_steps"] if run.rows else 0) < steps:
        raise ValueError(f"it is cut short: a finished run's curve ends at step {reached:,}, not {steps:,}")


def as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def defined(figures: Mapping[str, Any]) -> dict[str, float]:
    return {name: +value for name, value in figures.items() if value is not None and math.isfinite(value)}  # True is 1
