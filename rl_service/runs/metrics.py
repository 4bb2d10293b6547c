"""metrics.csv: a row for each report."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rl_service.helpers.files import reading, write_text
from rl_service.jobs.files import flattened

Row = dict[str, float]
EVALUATION, CLOCK = "evaluation/", ("env_steps", "wall_seconds")


def report_row(result: dict[str, Any], wall_seconds: float) -> Row:
    """What `Algorithm.train()` returned, under the names that the CSV and MLflow share."""
    (_, first_team), *other_teams = result["learners"].items()
    evaluation = dict(result["evaluation"])
    is_fresh = evaluation.pop("env_steps") == result["env_steps"]
    del evaluation["episodes"]
    row = {
        "env_steps": result["env_steps"],
        "wall_seconds": round(wall_seconds, 3),
        "evaluation": evaluation if is_fresh else {},
        "training": result["env_runners"],
        "throughput": {"env_steps_per_second": round(result["env_steps_per_second"], 1)},
        **first_team,
        "teams": dict(other_teams),
    }
    return {name: value for name, value in flattened(row, "/").items() if value is not None}


def evaluation_in(row: Row) -> Row:
    """Empty, unless an evaluation was made at this row's step."""
    return {name.removeprefix(EVALUATION): value for name, value in row.items() if name.startswith(EVALUATION)}


def read_table(path: Path, needed: Sequence[str], skipped: Sequence[str] = ()) -> list[Row]:
    """The numbers in a CSV file of ours, perhaps as a spreadsheet saved it. A last line cut short is left out."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    lines = csv.DictReader(io.StringIO(text), skipinitialspace=True)
    if lines.fieldnames and not {*needed} <= {*lines.fieldnames}:
        raise ValueError(
            f"its first line should name {', '.join(needed)}, but begins {text[:24]!r}; save it as UTF-8 with commas "
            "between columns, not semicolons or tabs"
        )
    rows = [(lines.line_num, row) for row in lines if any(row.values())]
    if rows and None in rows[-1][1].values():
        rows.pop()
    table = [
        {name: _number(row, name, line) for name in row if name in needed or (row[name] and name not in skipped)}
        for line, row in rows
    ]
    return sorted(table, key=lambda row: [row[name] for name in needed])


def _number(row: Mapping[str, str], name: str, line: int) -> float:
    try:
        return int(row[name]) if row[name].isdigit() else float(row[name])
    except ValueError, AttributeError:
        raise ValueError(
            f"line {line} has {row[name]!r:.40} for {name or 'no column'}, which is not a number"
        ) from None


def read_rows(path: Path) -> list[Row]:
    with reading(path):
        return read_table(path, CLOCK) if path.exists() else []


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Row] = []
        self._columns: dict[str, None] = {}

    def read(self, count: int) -> None:
        """Take the first `count` rows: those that a checkpoint had seen."""
        self.rows = read_rows(self.path)[:count] if count else []
        if len(self.rows) < count:
            with reading(self.path):
                raise ValueError(f"it is cut short, at {len(self.rows)} of {count} rows")

    def append(self, row: Row) -> None:
        self.rows.append(row)
        if row.keys() - self._columns.keys():
            self.rewrite()
        else:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)

    def flush(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def rewrite(self) -> None:
        self._columns = dict.fromkeys([*CLOCK, *(name for row in self.rows for name in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_text(self.path, text.getvalue())
