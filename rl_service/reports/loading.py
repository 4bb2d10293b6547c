"""Finds runs, and gathers the seeds of each setting."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_service.helpers.errors import InputError
from rl_service.helpers.files import FINAL, IDENTITY, JOB, METRICS, RESULT, SWEEP, read_stamped, reading
from rl_service.helpers.uris import without_passwords
from rl_service.jobs.files import flattened
from rl_service.jobs.identity import is_placement, setting_of, task_of
from rl_service.reports.data import read_data
from rl_service.reports.folder import CURVES, FINALS, MANIFEST, SETTINGS
from rl_service.reports.records import Scores, Setting, as_key, check_whole, defined
from rl_service.runs.directory import RunDirectory, read_result
from rl_service.runs.metrics import CLOCK, evaluation_in, read_rows

FILES = (SWEEP, IDENTITY, JOB, METRICS, RESULT, FINAL, MANIFEST, SETTINGS, CURVES, FINALS)  # all that a report reads
UNREPORTED = dict.fromkeys(["episodes", "random_return_mean", "beats_random"])  # not figures to rank settings by


def load_settings(places: Iterable[tuple[str, Path]]) -> list[Setting]:
    """Every setting under these directories, each given with the name that the user knows it by."""
    runs: list[tuple[Setting, int, Scores]] = []
    for name, directory in places:
        found = list(_find_runs(directory)) or list(read_data(directory))  # a report's data is only a copy
        if not found:
            problem = "holds no sweep or run" if directory.is_dir() else "is not a directory"
            raise InputError(f"{name} {problem}; give the --out of `rl-service sweep`, `train` or `report`")
        runs += found
    _complete_fingerprints([setting.job for setting, _, _ in runs if setting.job])
    settings: dict[str, Setting] = {}
    for setting, seed, run in runs:
        key = as_key([setting.job or [setting.swept, setting.label], setting.role == "search"])
        settings.setdefault(key, setting).add(seed, run)
    return list(settings.values())


def _complete_fingerprints(jobs: Sequence[dict[str, Any]]) -> None:
    """Format 1 recorded only a part. It is taken to be the fuller one that it agrees with, if there is just one."""
    tasks = list({as_key(task): task for task in map(task_of, jobs)}.values())
    fullest = [task for task in tasks if not any(_is_part(task, other) for other in tasks)]
    for job in jobs:
        partial = task_of(job)
        if len(fuller := [task for task in fullest if _is_part(partial, task)]) == 1:
            job |= fuller[0]


def _is_part(task: Mapping[str, Any], whole: Mapping[str, Any]) -> bool:
    return task.items() < whole.items() and all(key.startswith("fingerprint.") for key in whole.keys() - task.keys())


def _find_runs(directory: Path) -> Iterator[tuple[Setting, int, Scores]]:
    for folder, inner, files in os.walk(directory):
        inner.sort()
        if SWEEP in files:
            inner.clear()
            yield from _read_sweep(Path(folder))
        elif _has_begun(Path(folder)):
            inner.clear()
            job, seed = _read_job(Path(folder), {})
            yield Setting(job), seed, _read_run(Path(folder))


def _read_sweep(directory: Path) -> Iterator[tuple[Setting, int, Scores]]:
    sweep = read_stamped(directory / SWEEP) or {}
    with reading(directory / SWEEP):
        trials = [
            (directory / trial["path"], trial["seed"], Setting({}, swept, trial["label"], trial["role"]))
            for trial in sweep["trials"]
            for swept in [flattened(trial["setting"])]
        ]
    started = {path: _read_job(path, setting.swept)[0] for path, _, setting in trials if _has_begun(path)}
    siblings = {as_key([s.swept, s.label]): started[path] for path, _, s in trials if path in started}
    for path, seed, setting in trials:
        setting.job = started.get(path) or siblings.get(as_key([setting.swept, setting.label]), {})
        yield setting, seed, _read_run(path)


def _has_begun(run: Path) -> bool:
    """A folder of the user's may well have any one of these files."""
    present = {name for name in (JOB, IDENTITY, METRICS, RESULT) if (run / name).exists()}
    return len(present) > 1 and not present.isdisjoint([JOB, IDENTITY])


def _read_job(path: Path, swept: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
    """A run's setting, and its seed. Where it ran is no part of the first, unless a sweep varies that."""
    directory = RunDirectory(path)
    job = directory.stored_job() or {}
    placed = {key: value for key, value in flattened(job).items() if key in swept and is_placement(key)}
    setting = setting_of(job, directory.stored_fingerprint(job)) | placed
    return {key: without_passwords(v) if isinstance(v, str) else v for key, v in setting.items()}, job["seed"]


def _read_run(path: Path) -> Scores:
    rows = [
        {name: row[name] for name in CLOCK} | evaluation
        for row in read_rows(path / METRICS)
        if (evaluation := defined(evaluation_in(row)))
    ]
    if not (result := read_result(path / RESULT)):
        return Scores(rows)
    run = Scores(rows, defined(result["evaluation"] | UNREPORTED))
    with reading(path / METRICS):
        check_whole(run, result["env_steps"])
    return run
