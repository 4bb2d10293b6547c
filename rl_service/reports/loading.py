"""Finds runs, and gathers the seeds of each setting."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from rl_service.errors import InputError
from rl_service.files import IDENTITY, JOB, METRICS, RESULT, SWEEP
from rl_service.jobs.files import flattened, parse_yaml
from rl_service.jobs.upgrade import upgraded_job
from rl_service.reports.data import CURVES, FINALS, SETTINGS, read_data
from rl_service.reports.records import CLOCK, Run, Setting, as_key, defined, reading
from rl_service.runs.directory import read_identity
from rl_service.runs.metrics import evaluation_in, read_rows

FILES = (SWEEP, IDENTITY, JOB, METRICS, RESULT, SETTINGS, CURVES, FINALS)  # all that a report reads
UNREPORTED = dict.fromkeys(["episodes", "random_return_mean", "beats_random"])  # not figures to rank settings by


def load_settings(places: Iterable[tuple[str, Path]]) -> list[Setting]:
    """Every setting under these directories, each given with the name that the user knows it by."""
    settings: dict[str, Setting] = {}
    for name, directory in places:
        found = list(_find_runs(directory)) or list(read_data(directory))  # a report's data is only a copy
        if not found:
            problem = "holds no sweep or run" if directory.is_dir() else "is not a directory"
            raise InputError(f"{name} {problem}; give the --out of `rl-service sweep`, `train` or `report`")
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
    with reading(directory / SWEEP):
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
    with reading(directory / JOB):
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
    return flattened(upgraded_job(parse_yaml(text, "YAML")))


def _read_run(directory: Path) -> Run:
    read_identity(directory / IDENTITY)  # refuses a newer format
    with reading(directory / METRICS):
        rows = [
            {name: row[name] for name in CLOCK} | evaluation
            for row in read_rows(directory / METRICS)
            if (evaluation := defined(evaluation_in(row)))
        ]
    if not (directory / RESULT).exists():
        return Run(rows)
    with reading(directory / RESULT):
        return Run(rows, defined(json.loads((directory / RESULT).read_bytes())["evaluation"] | UNREPORTED))
