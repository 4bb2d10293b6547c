"""Sorts settings into tasks, and compares them within each."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from rl_service.helpers.errors import InputError, suggestion
from rl_service.helpers.names import LOWER_IS_BETTER
from rl_service.jobs.identity import task_of
from rl_service.reports import naming
from rl_service.reports.records import Setting, as_key
from rl_service.reports.statistics import Curve, Estimate, averages, probability_of_improvement
from rl_service.runs.metrics import EVALUATION

HEADLINE_KEYS = [f"env_config.{key}" for key in ("map", "scenario", "target_probs", "predators", "prey", "agents")]
TASK_METRICS = ("success_rate", "captures", "win_rate")
REFERENCES = ("masac_lv", "mrrc")  # each paper compares the rest with its own method
DEFAULT_PROGRESS = 0.9
ALL_PAIRS_UP_TO = 10


def default_metric(metrics: Sequence[str]) -> str:
    return next((metric for metric in TASK_METRICS if metric in metrics), "return_mean")


@dataclass(eq=False)
class Entry:
    """A setting in a comparison."""

    setting: Setting
    metric: str
    name: str
    keys: list[str]  # those in its name

    @cached_property
    def scores(self) -> np.ndarray:
        return self.setting.scores(self.metric)

    @cached_property
    def averages(self) -> dict[str, Estimate]:
        return averages(self.scores)

    @property
    def mean(self) -> float:
        return self.averages["mean"].value

    @cached_property
    def curves(self) -> list[Curve]:
        return [curve for run in self.setting.runs.values() if len((curve := run.curve(self.metric)).steps)]


@dataclass
class Comparison:
    """The settings that played one environment, with the same rules and opponents."""

    name: str
    job: naming.Job  # only what defines the task
    metric: str
    entries: list[Entry]

    @property
    def sign(self) -> int:
        return -1 if self.metric in LOWER_IS_BETTER else 1

    @cached_property
    def ranked(self) -> list[Entry]:
        """Those with a finished seed, best mean first."""
        return sorted((entry for entry in self.entries if len(entry.scores)), key=lambda e: -self.sign * e.mean)

    @property
    def reference(self) -> Entry:
        variants_last = sorted(self.ranked, key=lambda entry: entry.setting.is_variant)  # or a control could be it
        references = (entry for name in REFERENCES for entry in variants_last if entry.setting.job["algorithm"] == name)
        return next(references, self.ranked[0])

    @cached_property
    def improvements(self) -> dict[tuple[Entry, Entry], Estimate]:
        """The reference against each of the others, and in a small comparison every other pair too."""
        if len(self.ranked) < 2:
            return {}
        reference = self.reference
        others = [entry for entry in self.ranked if entry is not reference]
        pairs = [(reference, other) for other in others]
        if len(self.ranked) <= ALL_PAIRS_UP_TO:
            pairs += combinations(others, 2)
        return {(a, b): probability_of_improvement(self.sign * a.scores, self.sign * b.scores) for a, b in pairs}

    def default_threshold(self) -> float | None:
        """Most of the way from the first evaluations to the best final mean, if anything was learned."""
        firsts = [curve.values[0] for entry in self.entries for curve in entry.curves]
        if not (firsts and self.ranked):
            return None
        start, best = float(np.mean(firsts)), self.ranked[0].mean
        return float(f"{start + DEFAULT_PROGRESS * (best - start):.3g}") if self.sign * (best - start) > 0 else None

    def ablations(self, key: str) -> dict[str, list[Entry]]:
        """Named series of entries that differ only in the number at `key`, in its order."""

        def rest(entry: Entry) -> dict[str, Any]:
            return {name: value for name, value in entry.setting.job.items() if name not in (key, *naming.DERIVED)}

        numbered = [e for e in self.ranked if key in e.keys and type(e.setting.job.get(key)) in (int, float)]
        series = {}
        for entries in grouped(sorted(numbered, key=lambda entry: entry.setting.job[key]), rest):
            if len({entry.setting.job[key] for entry in entries}) > 1:
                others = [name for name in entries[0].keys if name != key]
                series[naming.title(entries[0].setting.job, "algorithm", others)] = entries
        return dict(sorted(series.items()))


def grouped[Item](items: Iterable[Item], by: Callable[[Item], Any]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[as_key(by(item))].append(item)
    return list(groups.values())


def compare(settings: Sequence[Setting], metric: str | None, threshold: float | None) -> list[Comparison]:
    """Settings that have started, by task. A search's own trials chose its winner, so they would flatter it."""
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"--threshold: should be a finite number, not {threshold}")
    settings = [setting for setting in settings if setting.job and setting.role != "search"]
    metric = metric and metric.removeprefix(EVALUATION)
    if metric and (known := _metrics(settings)) and metric not in known:
        raise InputError(f"--metric: no run has measured '{metric}'; {suggestion(metric, known)}")
    tasks = []
    for same_env in grouped(_by_task(settings), lambda task: task[0]["env"]):
        jobs = [job for job, _ in same_env]
        keys = list(dict.fromkeys([*HEADLINE_KEYS, *naming.telling_keys(jobs, HEADLINE_KEYS)]))
        for name, (job, members) in zip(naming.titles(jobs, "env", keys), same_env, strict=True):
            chosen = metric or default_metric(_metrics(members))
            tasks.append(Comparison(name, job, chosen, _entries(members, chosen)))
    return tasks


def _by_task(settings: Sequence[Setting]) -> Iterator[tuple[dict[str, Any], list[Setting]]]:
    """Opponents that learn are part of the task, unless in every setting they just use its own algorithm."""

    def opponents(setting: Setting) -> dict[str, str]:
        return {key: value for key, value in setting.job.items() if re.fullmatch(r"teams\.[^.]*\.algorithm", key)}

    for members in grouped(settings, lambda setting: task_of(setting.job)):
        mirrored = all({*opponents(setting).values()} <= {setting.job["algorithm"]} for setting in members)
        for same in [members] if mirrored else grouped(members, opponents):
            yield task_of(same[0].job) | ({} if mirrored else opponents(same[0])), same


def _metrics(settings: Sequence[Setting]) -> list[str]:
    return list(dict.fromkeys(metric for setting in settings for metric in setting.metrics))


def _entries(settings: Sequence[Setting], metric: str) -> list[Entry]:
    entries: list[Entry] = []
    for members in grouped(settings, lambda setting: setting.job["algorithm"]):
        # An algorithm keeps its own name beside its variants, and so its colour in tasks that have none.
        entries += (_named(members, metric) | _named([s for s in members if not s.is_variant], metric)).values()
    return entries


def _named(settings: Sequence[Setting], metric: str) -> dict[Setting, Entry]:
    jobs = [setting.job for setting in settings]
    keys = naming.telling_keys(jobs, {key for setting in settings for key in setting.swept})
    return {
        setting: Entry(setting, metric, name + setting.mark, keys)
        for setting, name in zip(settings, naming.titles(jobs, "algorithm", keys), strict=True)
    }
