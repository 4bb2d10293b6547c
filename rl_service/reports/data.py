"""A report's own data: each seed's evaluations, from which it can be drawn again without the runs."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from rl_service.helpers.files import FORMAT, read_stamped, reading
from rl_service.jobs.files import flattened, layered, nested
from rl_service.jobs.upgrade import upgraded_job
from rl_service.reports.comparison import Comparison
from rl_service.reports.folder import CURVES, FINALS, SETTINGS, current
from rl_service.reports.formats import to_csv
from rl_service.reports.records import Scores, Setting, check_whole, defined
from rl_service.runs.metrics import CLOCK, read_table

ROUNDING = 1e-8  # what a spreadsheet may do to a number unasked
NAMES = ("task", "setting")  # for people; `id` is the setting's place in settings.json


def data_files(tasks: Sequence[Comparison]) -> dict[str, str]:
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
    lines, totals = ",\n".join(settings), json.dumps({CURVES: _totals(curves), FINALS: _totals(finals)})
    return {
        SETTINGS: f'{{"format": {FORMAT}, "settings": [\n{lines}\n], "totals": {totals}}}\n',
        CURVES: to_csv(curves),
        FINALS: to_csv(finals),
    }


def _totals(rows: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """A checksum that outlasts what a spreadsheet does to the text: each column's sum, with a weight for each row."""
    totals: dict[str, float] = defaultdict(float, rows=len(rows))
    for row in rows:
        weight = 1 + (row["id"] + 3 * row["seed"] + row.get("env_steps", 0)) % 11
        for name in row.keys() - NAMES:
            totals[name] += weight * abs(row[name])
    return {name: float(f"{total:.12g}") for name, total in sorted(totals.items())}


def read_data(report: Path) -> Iterator[tuple[Setting, int, Scores]]:
    stored = read_stamped(path := current(report, SETTINGS))
    if stored is None:
        return
    with reading(path):
        settings = {
            entry["id"]: Setting(_upgraded(entry["job"]), entry["swept"], entry["label"], entry["role"])
            for entry in stored["settings"]
        }
        runs = {(entry["id"], seed): Scores() for entry in stored["settings"] for seed in entry["seeds"]}
        totals = stored.get("totals", {})  # none in format 1
    with reading(path := current(report, FINALS)):
        for run, figures in _rows(path, (), runs, totals.get(FINALS)):
            run.result = figures
    with reading(path := current(report, CURVES)):
        for run, figures in _rows(path, CLOCK, runs, totals.get(CURVES)):
            run.rows.append(figures)
        for (number, _), run in runs.items() if not totals else ():
            check_whole(run, settings[number].job["steps"])
    for (number, seed), run in runs.items():
        yield settings[number], seed, run


def _upgraded(job: dict[str, Any]) -> dict[str, Any]:
    """Of a job by dotted key."""
    return flattened(upgraded_job(layered(*starmap(nested, job.items()))))


def _rows(
    path: Path, clock: Sequence[str], runs: Mapping[Any, Scores], written: Mapping[str, float] | None
) -> Iterator[tuple[Scores, dict[str, float]]]:
    rows = read_table(path, ["id", "seed", *clock], NAMES)
    found = _totals(rows)
    if written and found["rows"] != written["rows"]:
        how = "cut short" if found["rows"] < written["rows"] else "too long"
        raise ValueError(f"it is {how}: it has {found['rows']:.0f} rows, and the report wrote {written['rows']:.0f}")
    for name, total in (written or {}).items():
        if not math.isclose(found.get(name, 0), total, rel_tol=ROUNDING):
            raise ValueError(f"its column {name} was edited, rounded, or sorted on its own")
    for row in rows:
        if (who := (row.pop("id"), row.pop("seed"))) not in runs:
            raise ValueError("settings.json has no setting {} with seed {}".format(*who))
        yield runs[who], defined(row)
