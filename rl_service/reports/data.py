"""A report's own data: each seed's evaluations, from which it can be drawn again without the runs."""

import csv
import json
from collections.abc import Iterator, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from rl_service.errors import InputError
from rl_service.files import FORMAT
from rl_service.jobs.files import flattened, layered, nested
from rl_service.jobs.upgrade import upgraded_job
from rl_service.reports.comparison import Task
from rl_service.reports.formats import to_csv
from rl_service.reports.records import CLOCK, Run, Setting, defined, reading
from rl_service.runs.directory import read_identity
from rl_service.runs.metrics import parse_number

DATA = "data"
SETTINGS, CURVES, FINALS = f"{DATA}/settings.json", f"{DATA}/curves.csv", f"{DATA}/finals.csv"
NAMES = ("task", "setting")  # for people; `id` is the setting's place in settings.json


def data_files(tasks: Sequence[Task]) -> dict[str, str]:
    """The text of each file, by its path in the report."""
    settings, curves, finals = [], [], []
    entries = [(task, entry) for task in tasks for entry in task.entries]
    for number, (task, entry) in enumerate(entries):
        setting = entry.setting
        about = {"label": setting.label, "role": setting.role, "swept": setting.swept, "seeds": list(setting.runs)}
        settings.append(json.dumps({"id": number, **about, "job": setting.job}, default=str))
        for seed, run in setting.runs.items():
            who: dict[str, Any] = {"id": number, "task": task.name, "setting": entry.name, "seed": seed}
            curves += [who | row for row in run.rows]
            finals += [who | run.result] if run.result is not None else []
    lines = ",\n".join(settings)
    return {
        SETTINGS: f'{{"format": {FORMAT}, "settings": [\n{lines}\n]}}\n',
        CURVES: to_csv(curves),
        FINALS: to_csv(finals),
    }


def check_replaceable(report: Path) -> None:
    """Many projects have a data/ folder of their own."""
    if read_identity(report / SETTINGS):  # which refuses a settings.json that is not ours
        return
    for name in (CURVES, FINALS):
        if (report / name).exists():
            raise InputError(f"--out: its {name} is not a report's; choose another directory")


def read_data(report: Path) -> Iterator[tuple[Setting, int, Run]]:
    stored = read_identity(report / SETTINGS)
    if stored is None:
        return
    with reading(report / SETTINGS):
        settings = {
            own["id"]: Setting(_upgraded(own["job"]), own["swept"], own["label"], own["role"])
            for own in stored["settings"]
        }
        runs = {(own["id"], seed): Run() for own in stored["settings"] for seed in own["seeds"]}
    with reading(report / CURVES):
        for who, figures in _rows(report / CURVES):
            runs[who].rows.append({name: figures[name] for name in CLOCK} | figures)  # a row without a clock is damaged
    with reading(report / FINALS):
        for who, figures in _rows(report / FINALS):
            runs[who].result = figures
    for (number, seed), run in runs.items():
        yield settings[number], seed, run


def _upgraded(job: dict[str, Any]) -> dict[str, Any]:
    """Of a job by dotted key."""
    return flattened(upgraded_job(layered(*starmap(nested, job.items()))))


def _rows(path: Path) -> Iterator[tuple[tuple[int, int], dict[str, float]]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            who = int(row.pop("id")), int(row.pop("seed"))
            yield who, defined({name: parse_number(cell) for name, cell in row.items() if cell and name not in NAMES})
