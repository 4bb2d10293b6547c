"""The figures of a report: a panel for each task, sized for the width of a two-column page."""

import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from rl_service.reports.comparison import Comparison, Entry
from rl_service.reports.naming import key_name, metric_name, value_text
from rl_service.reports.statistics import Estimate, band
from rl_service.reports.tables import REFERENCE

MAX_PANELS, MAX_SERIES, MAX_ABLATIONS = 12, 10, 4
# Okabe and Ito's palette, then three of Tol's; markers tell series apart without colour.
COLOURS = ["#D55E00", "#0072B2", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#222222", "#882255", "#999933", "#332288"]
MARKERS = "os^DvP<X>"
STYLE = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.linewidth": 0.6,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 250,
}

Looks = Mapping[str, dict[str, Any]]  # a colour and a marker, by name


class Drawing(NamedTuple):
    title: str
    caption: str
    figure: Figure


def draw_figures(tasks: Sequence[Comparison]) -> tuple[dict[str, Drawing], dict[str, bytes]]:
    """The figures by name, and each as a PNG and a PDF file."""
    files = {}
    with style.context(["default", STYLE]):
        drawings = dict(_drawings(tasks[:MAX_PANELS]))
        for name, drawing in drawings.items():
            # Laid out once here, rather than again for each format.
            ConstrainedLayoutEngine(w_pad=0.06, h_pad=0.06).execute(drawing.figure)
            for kind, metadata in (("png", None), ("pdf", {"CreationDate": None})):
                drawing.figure.savefig(file := BytesIO(), format=kind, metadata=metadata)
                files[f"{name}.{kind}"] = file.getvalue()
    return drawings, files


def _drawings(tasks: Sequence[Comparison]) -> Iterator[tuple[str, Drawing]]:
    looks = _looks([entry.name for task in tasks for entry in _foremost(task)])
    best = f" Only the best {MAX_SERIES} settings of a task are named." * any(
        len(t.entries) > MAX_SERIES for t in tasks
    )
    if started := [task for task in tasks if any(entry.curves for entry in task.entries)]:
        caption = (
            "Periodic evaluations, unsmoothed: the mean over seeds, with its 95% bootstrap interval. "
            "A line is dotted where some seeds have no value."
        )
        yield "curves", Drawing("Learning curves", caption + best, _curves(started, looks))
    if finished := [task for task in tasks if task.ranked]:
        caption = "The mean with its 95% bootstrap interval, and a grey mark for each seed."
        yield "final", Drawing("Final scores", caption + best, _final(finished, looks))
    if compared := [task for task in tasks if task.improvements]:
        caption = f"The chance that the reference beats each setting, with its 95% bootstrap interval. {REFERENCE}"
        yield "improvement", Drawing("Probability of improvement", caption + best, _improvement(compared, looks))
    keys = dict.fromkeys(key for task in tasks for entry in task.entries for key in entry.keys)
    ablated = [(key, varied) for key in keys if (varied := [task for task in tasks if task.ablations(key)])]
    for number, (key, varied) in enumerate(ablated[:MAX_ABLATIONS], 1):
        caption = "The final mean with its 95% bootstrap interval; along a line, no other setting changes."
        caption += f" Only the best {MAX_SERIES} lines are drawn." * any(
            len(t.ablations(key)) > MAX_SERIES for t in varied
        )
        yield f"ablation-{number}", Drawing(f"Ablation of {key_name(key)}", caption, _ablation(varied, key))


def _looks(names: Sequence[str]) -> Looks:
    return {
        name: {"color": COLOURS[index % len(COLOURS)], "marker": MARKERS[index % len(MARKERS)]}
        for index, name in enumerate(dict.fromkeys(names))
    }


def _foremost(task: Comparison) -> list[Entry]:
    """The entries that a panel has room to name, in their own order."""
    by_merit = dict.fromkeys([*([task.reference] if task.ranked else []), *task.ranked, *task.entries])
    chosen = list(by_merit)[:MAX_SERIES]
    return [entry for entry in task.entries if entry in chosen]


def _wrapped(text: str, width: int) -> str:
    """Broken between a name's settings, where it can be."""
    joined = re.sub(r"(?<!,) | (?![^,=]*=)", "\xa0", text)
    return textwrap.fill(joined, width, break_on_hyphens=False, max_lines=3, placeholder="…").replace("\xa0", " ")


def _panels(tasks: Sequence[Comparison], height: float, legend: Looks, margin: int = 0) -> tuple[Figure, list[Axes]]:
    """`margin` is the length, in characters, of any names to the left of each panel."""
    most_columns = 3 if margin <= 10 else 2 if margin <= 24 else 1
    columns = min(len(tasks), 2 if len(tasks) == 4 else most_columns)
    rows, width = -(-len(tasks) // columns), 7.0 if columns > 1 else 4.8
    labels = [_wrapped(name, 60) for name in legend]
    longest = max((len(line) for label in labels for line in label.splitlines()), default=0)
    across = max(1, int(width / (0.55 + 0.068 * longest)))
    lines = -(-len(labels) // across)
    legend_height = 0.17 * lines * max((label.count("\n") + 1 for label in labels), default=0)
    figure = Figure(figsize=(width, rows * height + legend_height))
    panels = [figure.add_subplot(rows, columns, index + 1) for index in range(len(tasks))]
    for panel, task in zip(panels, tasks, strict=True):
        panel.set_title(_wrapped(task.name, int(15.5 * width / columns) - max(0, margin - 4)))
        panel.locator_params(nbins=6, steps=[1, 2, 5, 10])
    if legend:
        handles = [Line2D([], [], **look) for look in legend.values()]
        figure.legend(handles, labels, loc="outside lower center", ncols=-(-len(labels) // lines), columnspacing=1.2)
    return figure, panels


def _line_height(tasks: Sequence[Comparison]) -> float:
    return {1: 3.0, 2: 2.5, 4: 2.3}.get(len(tasks), 2.1)


def _curves(tasks: Sequence[Comparison], looks: Looks) -> Figure:
    drawn = {entry.name for task in tasks for entry in _foremost(task) if entry.curves}
    figure, panels = _panels(tasks, _line_height(tasks), {name: looks[name] for name in looks if name in drawn})
    for panel, task in zip(panels, tasks, strict=True):
        foremost = _foremost(task)
        for entry in (entry for entry in reversed(task.entries) if entry.curves):  # the first ends up on top
            steps, mean, low, high, runs = band(entry.curves)
            if entry not in foremost:
                panel.plot(steps, mean, color="#c8c8c8", linewidth=0.5, zorder=0.9)
                continue
            look, whole = looks[entry.name], runs == len(entry.curves)
            panel.fill_between(steps, low, high, color=look["color"], alpha=0.14, linewidth=0)
            panel.plot(steps, np.where(whole, mean, np.nan), color=look["color"])
            panel.plot(steps, mean, **look, linestyle="" if whole.all() else ":", markevery=max(1, len(steps) // 8))
        panel.set(xlabel="Environment steps", ylabel=metric_name(task.metric), xlim=(0, None))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid()
    return figure


def _forest(
    tasks: Sequence[Comparison], estimates: Sequence[Mapping[str, Estimate]], looks: Looks
) -> tuple[Figure, list[Axes]]:
    """In each panel, a named interval on each row."""
    longest = max(len(name) for by_name in estimates for name in by_name)
    row_height = 0.15 * min(3, -(-longest // 32))
    figure, panels = _panels(tasks, 0.85 + row_height * max(map(len, estimates)), {}, min(longest, 36))
    for panel, by_name in zip(panels, estimates, strict=True):
        for row, (name, (value, low, high)) in enumerate(by_name.items()):
            panel.plot([low, high], [row, row], color=looks[name]["color"], linewidth=1.6)
            panel.plot(value, row, **looks[name], markersize=4.2)
        panel.set_yticks(range(len(by_name)), [_wrapped(name, 36) for name in by_name])
        panel.set_ylim(len(by_name) - 0.4, -0.6)
        panel.tick_params(axis="y", length=0)
        panel.grid(axis="x")
    return figure, panels


def _final(tasks: Sequence[Comparison], looks: Looks) -> Figure:
    shown = [[entry for entry in _foremost(task) if len(entry.scores)] for task in tasks]
    figure, panels = _forest(tasks, [{e.name: e.averages["mean"] for e in entries} for entries in shown], looks)
    for panel, task, entries in zip(panels, tasks, shown, strict=True):
        rows = np.repeat(range(len(entries)), [len(entry.scores) for entry in entries])
        scores = np.concatenate([entry.scores for entry in entries])
        panel.plot(scores, rows, "|", color="#999999", markersize=6, markeredgewidth=0.6, zorder=1.5)
        panel.set_xlabel(metric_name(task.metric))
    return figure


def _improvement(tasks: Sequence[Comparison], looks: Looks) -> Figure:
    estimates = [
        {e.name: task.improvements[pair] for e in _foremost(task) if (pair := (task.reference, e)) in task.improvements}
        for task in tasks
    ]
    figure, panels = _forest(tasks, estimates, looks)
    for panel, task in zip(panels, tasks, strict=True):
        panel.axvline(0.5, color="#777777", linewidth=0.7, linestyle="--")
        panel.set(xlim=(-0.04, 1.04), xticks=[0, 0.5, 1], xlabel=_wrapped(f"P({task.reference.name} is better)", 44))
    return figure


def _ablation(tasks: Sequence[Comparison], key: str) -> Figure:
    series = [_best_series(task, key) for task in tasks]
    looks = _looks([name for lines in series for name in lines])
    figure, panels = _panels(tasks, _line_height(tasks), looks)
    for panel, task, lines in zip(panels, tasks, series, strict=True):
        for name, entries in lines.items():
            values = [entry.setting.job[key] for entry in entries]
            mean, low, high = np.array([entry.averages["mean"] for entry in entries]).T
            panel.errorbar(values, mean, np.abs([mean - low, high - mean]), **looks[name], capsize=2, elinewidth=0.8)
        ticks = sorted({entry.setting.job[key] for entries in lines.values() for entry in entries})
        if ticks[0] > 0 and ticks[-1] >= 16 * ticks[0]:
            panel.set_xscale("log")
            panel.minorticks_off()
        ticks = ticks[:: -(-len(ticks) // 7)]
        panel.set_xticks(ticks, [value_text(tick, 3) for tick in ticks])
        panel.set(xlabel=key_name(key), ylabel=metric_name(task.metric))
        panel.grid()
    return figure


def _best_series(task: Comparison, key: str) -> dict[str, list[Entry]]:
    series = task.ablations(key)
    best = sorted(series, key=lambda name: min(map(task.ranked.index, series[name])))[:MAX_SERIES]
    return {name: entries for name, entries in series.items() if name in best}
