"""The tables of a report."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rl_service.reports.comparison import ALL_PAIRS_UP_TO, DEFAULT_PROGRESS, Comparison, Entry, grouped
from rl_service.reports.formats import HEADING, MISSING, Table
from rl_service.reports.naming import assignments, differing_keys, metric_name
from rl_service.reports.statistics import RESAMPLES, Estimate, first_crossing, relative_percentage

AVERAGE_NAMES = {"mean": "Mean", "median": "Median", "iqm": "IQM"}
BOOTSTRAP = f"Brackets hold 95% percentile bootstrap intervals over seeds ({RESAMPLES:,} resamples)."
REFERENCE = "The reference is MASAC-LV, else MRRC, at its best setting, variants aside; without either, the best mean."


def make_tables(tasks: Sequence[Comparison], threshold: float | None) -> dict[str, Table]:
    """By file name."""
    tables = {
        "final": _final(tasks),
        "improvement": _improvement(tasks),
        "relative": _relative(tasks),
        "threshold": _threshold(tasks, threshold),
        "metrics": _metrics(tasks),
        "settings": _settings(tasks),
    }
    return {name: table for name, table in tables.items() if table.rows}


def estimate_columns(estimates: Mapping[str, Estimate]) -> dict[str, float]:
    return {
        name + suffix: value
        for name, estimate in estimates.items()
        for suffix, value in zip(("", "_low", "_high"), estimate, strict=True)
    }


def _writer(values: Sequence[float]) -> Callable[[float], str]:
    """Writes numbers to the decimal place that gives the largest of `values` three digits."""
    largest = max((abs(value) for value in values if math.isfinite(value)), default=0) or 1
    decimals = max(0, 2 - math.floor(math.log10(largest * 0.999)))
    return lambda value: f"{value:z,.{decimals}f}".replace("-", "−") if math.isfinite(value) else MISSING


def _with_interval(estimate: Estimate, write: Callable[[float], str]) -> str:
    value, low, high = map(write, estimate)
    return value if low == MISSING else f"{value} [{low}, {high}]"


def _row(task: Comparison, entry: Entry) -> dict[str, str]:
    return {HEADING: f"{task.name}: {metric_name(task.metric)}", "Setting": entry.name}


def _record(task: Comparison, entry: Entry) -> dict[str, Any]:
    return {"task": task.name, "setting": entry.name, "metric": task.metric}


def _final(tasks: Sequence[Comparison]) -> Table:
    rows, records = [], []
    for task in tasks:
        write = _writer([entry.mean for entry in task.ranked])
        for entry in task.entries:
            seeds, planned = len(entry.scores), len(entry.setting.runs)
            counted = str(seeds) if seeds == planned else f"{seeds} of {planned}"
            figures = {
                AVERAGE_NAMES[name]: _with_interval(estimate, write) for name, estimate in entry.averages.items()
            }
            best = max(entry.scores.tolist(), key=lambda score: task.sign * score, default=math.nan)
            rows.append(_row(task, entry) | {"Seeds": counted} | figures | {"Best seed": write(best)})
            counts = {"seeds": seeds, "planned_seeds": planned}
            records.append(_record(task, entry) | counts | estimate_columns(entry.averages) | {"best": best})
    caption = f"The final policy of each finished seed, on test episodes. IQM is the interquartile mean. {BOOTSTRAP}"
    return Table("Final scores", caption, 1, rows, records)


def _improvement(tasks: Sequence[Comparison]) -> Table:
    rows, records = [], []
    for task in tasks:
        for (entry, other), estimate in task.improvements.items():
            chance = _with_interval(estimate, lambda value: f"{value:.2f}" if math.isfinite(value) else MISSING)
            rows.append(_row(task, entry) | {"Against": other.name, "Probability": chance})
            records.append(_record(task, entry) | {"against": other.name} | estimate_columns({"probability": estimate}))
    caption = (
        f"The chance that a seed of one setting beats a seed of another, a tie counting half. {BOOTSTRAP} "
        f"In a task with more than {ALL_PAIRS_UP_TO} settings, only the reference is set against the rest."
    )
    return Table("Probability of improvement", caption, 2, rows, records)


def _relative(tasks: Sequence[Comparison]) -> Table:
    """Laid out like the paper's Table II, a row for each task, unless that would be too wide."""
    rows, records = [], []
    tasks = [task for task in tasks if task.improvements]
    wide = len({entry.name for task in tasks for entry in task.ranked}) <= ALL_PAIRS_UP_TO
    for task in tasks:
        reference, shares = task.reference, {}
        for entry in task.entries:
            percent = relative_percentage(entry.mean, reference.mean)
            shares[entry] = f"{percent:.2f}%" if math.isfinite(percent) else MISSING
            records.append(_record(task, entry) | {"reference": reference.name, "percent": percent})
        if wide:
            rows.append({"Task": task.name, "Reference": reference.name} | {e.name: shares[e] for e in shares})
        else:
            rows += [_row(task, entry) | {"Reference": reference.name, "Relative": shares[entry]} for entry in shares]
    caption = (
        f"Each final mean, as in the final scores, as a percentage of the reference's. {REFERENCE} "
        "There is no percentage where the reference's mean is not positive, or the setting's is negative."
    )
    return Table("Relative percentages", caption, 2, rows, records)


def _threshold(tasks: Sequence[Comparison], given: float | None) -> Table:
    rows, records = [], []
    for task in tasks:
        threshold = task.default_threshold() if given is None else given
        for entry in task.entries:
            if threshold is None or not entry.curves:
                continue
            times = np.array([first_crossing(curve, threshold, task.sign) for curve in entry.curves])
            reached, (steps, seconds) = int(np.isfinite(times[:, 0]).sum()), np.median(times, 0).tolist()
            ended = int((task.sign * entry.scores >= task.sign * threshold).sum())
            shown = {
                "Threshold": f"{threshold:g}".replace("-", "−"),
                "Reached by": f"{reached} of {len(times)}",
                "Ended there": f"{ended} of {len(entry.scores)}",
                "Median steps": f"{steps:,.0f}" if math.isfinite(steps) else "not reached",
                "Median seconds": f"{seconds:,.1f}" if math.isfinite(seconds) else "not reached",
            }
            rows.append(_row(task, entry) | shown)
            counts = {"threshold": threshold, "reached": reached, "ended": ended, "seeds": len(times)}
            records.append(_record(task, entry) | counts | {"median_steps": steps, "median_seconds": seconds})
    caption = (
        "The first periodic evaluation at least as good as the threshold. A seed that has not reached it, finished "
        "or not, counts as slower than all that have, so a median needs more than half of them. Seconds run from "
        "launch, and depend on the machine and its load. A seed ended there if its final test is as good."
    )
    if given is None:
        caption += (
            f" Each threshold lies {DEFAULT_PROGRESS:.0%} of the way from the task's first evaluations to its best "
            "final mean."
        )
    return Table("Time to a threshold", caption, 1, rows, records)


def _metrics(tasks: Sequence[Comparison]) -> Table:
    rows, records = [], []
    for task in tasks:
        means = {entry: entry.setting.means for entry in task.entries if entry.setting.results}
        columns = {name for figures in means.values() for name in figures}
        writers = {name: _writer([figures.get(name, 0) for figures in means.values()]) for name in columns}
        for entry, figures in means.items():
            shown = {metric_name(name): writers[name](mean) for name, mean in figures.items()}
            rows.append({HEADING: task.name, "Setting": entry.name} | shown)
            records.append({"task": task.name, "setting": entry.name} | figures)
    return Table("Every metric", "Final means, over the finished seeds that define each.", 1, rows, records)


def _settings(tasks: Sequence[Comparison]) -> Table:
    rows, records = [], []
    for task in tasks:
        for entries in grouped(task.entries, lambda entry: entry.setting.job["algorithm"]):
            differing = differing_keys([entry.setting.job for entry in entries])
            for entry in entries:
                job, swept = entry.setting.job, [key for key in entry.setting.swept if key not in task.job]
                keys = dict.fromkeys(["preset", "steps", "evaluation.episodes", *swept, *differing])
                named = [key for key in keys if key in job and key != "algorithm"]
                rows.append({HEADING: task.name, "Setting": entry.name, "Job": ", ".join(assignments(job, named))})
                records.append({"task": task.name, "setting": entry.name} | job)
    caption = "Each setting's budget, and where it differs from others of its algorithm. The CSV has every key."
    return Table("Settings", caption, 2, rows, records)
