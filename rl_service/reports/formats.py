"""A table as CSV, Markdown and LaTeX. In each, users' names stay text."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

MISSING = "–"
HEADING = ""  # the key of a row's heading, which spans the table above all the rows that share it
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
        return [column for column in _columns(self.rows) if column != HEADING]

    @property
    def sections(self) -> list[tuple[str, list[list[str]]]]:
        """The cells of the rows, under each heading."""
        columns = self.columns
        return [
            (heading, [[row.get(column, MISSING) for column in columns] for row in rows])
            for heading, rows in groupby(self.rows, lambda row: row.get(HEADING, ""))
        ]


def _columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(column for row in rows for column in row))


def to_csv(records: Sequence[Mapping[str, Any]]) -> str:
    def cell(value: Any) -> Any:
        if isinstance(value, str) and re.match(r"\s*[=+\-@]", value):
            return f"'{value}"  # or a spreadsheet would run it as a formula
        return "" if isinstance(value, float) and not math.isfinite(value) else value

    text, columns = io.StringIO(), _columns(records)
    lines: list[list[Any]] = [columns, *([record.get(column) for column in columns] for record in records)]
    csv.writer(text).writerows(map(cell, line) for line in lines)
    return text.getvalue()


def to_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*_<>&|$~]|(?<=\])\(", r"\\\g<0>", " ".join(text.split()))

    rule = ["---" if index < table.names else "---:" for index in range(len(table.columns))]
    lines = [[*map(escaped, table.columns)], rule]
    for heading, rows in table.sections:
        if heading:
            lines.append([f"**{escaped(heading)}**", *[""] * (len(rule) - 1)])
        lines += [[*map(escaped, row)] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + f"\n{escaped(table.caption)}\n"


def to_latex(table: Table) -> str:
    """A bare `tabular` for booktabs, to `\\input` in a table of one's own."""
    special, width = re.compile("|".join(map(re.escape, LATEX))), len(table.columns)

    def escaped(text: str) -> str:
        return special.sub(lambda found: LATEX[found[0]], " ".join(text.split()))

    def line(cells: list[str]) -> str:
        return " & ".join(map(escaped, cells)) + r" \\"

    begin = rf"\begin{{tabular}}{{{('l' * table.names).ljust(width, 'r')}}}"
    lines = [f"% {table.caption}", begin, r"\toprule", line(table.columns)]
    for heading, rows in table.sections:
        lines.append(r"\midrule")
        if heading:
            lines.append(rf"\multicolumn{{{width}}}{{l}}{{\textit{{{escaped(heading)}}}}} \\")
        lines += map(line, rows)
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])
