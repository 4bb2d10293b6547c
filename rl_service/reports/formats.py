"""A table as CSV, Markdown and LaTeX. In each, users' names stay text."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MISSING = "–"
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or a row would pass them to the line break before it
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "λ₁": r"$\lambda_1$",
    "λ₂": r"$\lambda_2$",
    "−": "$-$",
    MISSING: "--",
}


@dataclass
class Table:
    title: str
    caption: str
    names: int  # how many columns, from the left, hold names rather than figures
    rows: list[dict[str, str]]  # for people
    records: list[dict[str, Any]]  # for programs: the same, unrounded

    @property
    def columns(self) -> list[str]:
        return _columns(self.rows)

    @property
    def cells(self) -> list[list[str]]:
        """A task is named only on its first row."""
        columns = self.columns
        cells = [[row.get(column, MISSING) for column in columns] for row in self.rows]
        above = [None, *(line[0] for line in cells)]
        return [["" if line[0] == last else line[0], *line[1:]] for line, last in zip(cells, above, strict=False)]


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and re.match(r"\s*[=+\-@]", value):
            return f"'{value}"  # or a spreadsheet would run it as a formula
        return "" if isinstance(value, float) and not math.isfinite(value) else value

    text, columns = io.StringIO(), _columns(records)
    lines = [columns, *([record.get(column) for column in columns] for record in records)]
    csv.writer(text).writerows(map(cell, line) for line in lines)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_<>&|$~]|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))

    rule = ["---" if index < table.names else "---:" for index in range(len(table.columns))]
    lines = [f"| {' | '.join(map(escaped, line))} |" for line in [table.columns, rule, *table.cells]]
    return "\n".join([*lines, "", escaped(table.caption), ""])


def to_latex(table: Table) -> str:
    """A bare `tabular` for booktabs, to `\\input` in a table of one's own."""
    special = re.compile("|".join(map(re.escape, LATEX)))

    def line(cells: list[str]) -> str:
        return " & ".join(special.sub(lambda found: LATEX[found[0]], " ".join(cell.split())) for cell in cells) + r" \\"

    body = []
    for above, cells in zip([None, *table.cells], table.cells, strict=False):
        body += [r"\addlinespace", line(cells)] if above and cells[0] and not above[0] else [line(cells)]
    begin = rf"\begin{{tabular}}{{{('l' * table.names).ljust(len(table.columns), 'r')}}}"
    head = [f"% {table.caption}", begin, r"\toprule", line(table.columns), r"\midrule"]
    return "\n".join([*head, *body, r"\bottomrule", r"\end{tabular}", ""])
