"""Finds runs, and gathers the seeds of each setting."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from rl_service.errors import InputError
from rl_service.files import IDENTITY, JOB, METRICS, RESULT, SWEEP
from rl_service.jobs.files import flattened, parse_yaml
from rl_service.reports.statistics import Curve
from rl_service.runs.directory import read_identity
from rl_service.runs.metrics import Row, read_rows

FILES = (SWEEP, IDENTITY, JOB, METRICS, RESULT)  # all that a report reads
EVALUATION = "evaluation/"


@dataclass
class Run:
    """One seed. A trial that has not started has no rows."""

    rows: list[Row] = field(default_factory=list)  # those with an evaluation
    result: dict[str, float] | None = None  # the final policy on test episodes, once finished

    @property
    def progress(self) -> tuple[bool, int]:
        return self.result is not None, len(self.rows)

    def curve(self, metric: str) -> Curve:
        column = EVALUATION + metric
        points = [(row["env_steps"], row["wall_seconds"], row[column]) for row in self.rows if column in row]
        return Curve(*np.array(points, float).reshape(-1, 3).T)


@dataclass(eq=False)
class Setting:
    """Runs that differ in nothing but their seed."""

    job: dict[str, Any]  # by dotted key; empty until a run starts
    swept: dict[str, Any] = field(default_factory=dict)  # what its sweep varies
    label: str = ""  # its sweep's name for it
    role: str = "grid"
    runs: dict[int, Run] = field(default_factory=dict)  # by seed
    repeats: int = 0  # runs left out because their seed was there already

    @property
    def results(self) -> list[dict[str, float]]:
        return [run.result for run in self.runs.values() if run.result is not None]

    @property
    def metrics(self) -> list[str]:
        columns = dict.fromkeys(name for run in self.runs.values() for row in run.rows for name in row)
        periodic = [name.removeprefix(EVALUATION) for name in columns if name.startswith(EVALUATION)]
        return list(dict.fromkeys([*periodic, *(name for result in self.results for name in result)]))

    @property
    def means(self) -> dict[str, float]:
        metrics = dict.fromkeys(metric for result in self.results for metric in result)
        return {metric: float(self.scores(metric).mean()) for metric in metrics}

    def scores(self, metric: str) -> np.ndarray:
        return np.array([result[metric] for result in self.results if metric in result], float)

    def add(self, seed: int, run: Run) -> None:
        earlier = self.runs.get(seed, Run())
        self.repeats += any(earlier.progress) and any(run.progress)
        self.runs[seed] = max(earlier, run, key=lambda run: run.progress)


def as_key(value: Any) -> str:
    return json.dumps(value, sort_keys=True, default=str)


def load_settings(places: Iterable[tuple[str, Path]]) -> list[Setting]:
    """Every setting under these directories, each given with the name that the user knows it by."""
    settings: dict[str, Setting] = {}
    for name, directory in places:
        found = list(_find_runs(directory))
        if not found:
            problem = "holds no sweep or run" if directory.is_dir() else "is not a directory"
            raise InputError(f"{name} {problem}; give the --out of `rl-service sweep` or `rl-service train`")
        for setting, seed, run in found:
            key = as_key([setting.job or [setting.swept, setting.label], setting.role == "search"])
            settings.setdefault(key, setting).add(seed, run)
    return list(settings.values())


def _find_runs(directory: Path) -> Iterator[tuple[Setting, int, Run]]:
    for folder, inner, files in os.walk(directory):
        inner.sort()
        if SWEEP in files:
            inner.clear()
            yield from _read_sweep(Path(folder))
        elif JOB in files and {IDENTITY, METRICS, RESULT} & set(files):
            inner.clear()
            job, seed = _read_job(Path(folder), {})
            yield Setting(job), seed, _read_run(Path(folder))


def _read_sweep(directory: Path) -> Iterator[tuple[Setting, int, Run]]:
    sweep = read_identity(directory / SWEEP) or {}
    with _reading(directory / SWEEP):
        trials = [
            (directory / trial["path"], trial["seed"], Setting({}, swept, trial["label"], trial["role"]))
            for trial in sweep["trials"]
            for swept in [flattened(trial["setting"])]
        ]
    started = {path: _read_job(path, setting.swept)[0] for path, _, setting in trials if (path / JOB).exists()}
    siblings = {as_key([s.swept, s.label]): started[path] for path, _, s in trials if path in started}
    for path, seed, setting in trials:
        setting.job = started.get(path) or siblings.get(as_key([setting.swept, setting.label]), {})
        yield setting, seed, _read_run(path)


def _read_job(directory: Path, swept: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """What decides a run's result, and its seed. Where it ran is no part of that, unless a sweep varies it."""
    with _reading(directory / JOB):
        text = (directory / JOB).read_text(encoding="utf-8")
        seed = re.search(r"^seed: (\d+)$", text, re.MULTILINE)
        job = _parse_job(text[: seed.start()] + text[seed.end() :] if seed else text)
        if not {"algorithm", "env"} <= job.keys():
            raise ValueError("it names no algorithm or no env")
    placed = {key for key in job if key.startswith("resources.") and key != "resources.overlap"} - swept.keys()
    decisive = {key: value for key, value in job.items() if key != "seed" and key not in placed}
    return decisive, int(seed[1]) if seed else job.get("seed", 0)


@lru_cache(maxsize=1024)
def _parse_job(text: str) -> dict[str, Any]:
    """YAML is slow to parse, and without their seed lines a setting's jobs are one text."""
    return flattened(parse_yaml(text, "YAML"))


def _read_run(directory: Path) -> Run:
    read_identity(directory / IDENTITY)  # refuses a newer format
    with _reading(directory / METRICS):
        rows = [
            {"env_steps": row["env_steps"], "wall_seconds": row["wall_seconds"], **evaluation}
            for row in read_rows(directory / METRICS)
            if (evaluation := _defined({name: row[name] for name in row if name.startswith(EVALUATION)}))
        ]
    if not (directory / RESULT).exists():
        return Run(rows)
    with _reading(directory / RESULT):
        return Run(rows, _defined(json.loads((directory / RESULT).read_bytes())["evaluation"] | {"episodes": None}))


def _defined(figures: Mapping[str, Any]) -> dict[str, float]:
    return {name: value for name, value in figures.items() if value is not None and math.isfinite(value)}


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is damaged ({error}); repair it, or move its directory away") from None
