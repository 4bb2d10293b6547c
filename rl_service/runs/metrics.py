"""metrics.csv: a row for each report."""

import csv
import io
import os
from itertools import islice
from pathlib import Path
from typing import Any

from rl_service.files import write_text
from rl_service.jobs.files import flattened

Row = dict[str, float]
EVALUATION = "evaluation/"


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


def read_rows(path: Path, limit: int | None = None) -> list[Row]:
    """A line that a kill cut short is left out."""
    text = path.read_text(encoding="utf-8-sig") if path.exists() else ""
    lines = csv.DictReader(io.StringIO(text[: text.rfind("\n") + 1]))
    return [{name: parse_number(cell) for name, cell in line.items() if cell} for line in islice(lines, limit)]


def parse_number(cell: str) -> float:
    return int(cell) if cell.isdigit() else float(cell)


class MetricsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.rows: list[Row] = []
        self._columns: dict[str, None] = {}

    def rewind(self, count: int) -> None:
        """Keep the first `count` rows: those that a checkpoint had seen."""
        self.rows = read_rows(self.path, count)
        self._rewrite()

    def append(self, row: Row) -> None:
        self.rows.append(row)
        if row.keys() - self._columns.keys():
            self._rewrite()
        else:
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.DictWriter(file, self._columns, lineterminator="\n").writerow(row)

    def flush(self) -> None:
        with self.path.open("rb") as file:
            os.fsync(file.fileno())

    def _rewrite(self) -> None:
        self._columns = dict.fromkeys(["env_steps", "wall_seconds", *(name for row in self.rows for name in row)])
        text = io.StringIO()
        writer = csv.DictWriter(text, self._columns, lineterminator="\n")
        writer.writeheader()
        writer.writerows(self.rows)
        write_text(self.path, text.getvalue())
