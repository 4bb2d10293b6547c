"""`rl-service sweep`"""

import gc
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from datetime import timedelta
from fnmatch import fnmatch
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table

from rl_service.cli.console import console, figures, headline, say, stop_on_signals
from rl_service.helpers.errors import TrainingError
from rl_service.jobs.files import load_job, names_file, parse_overrides
from rl_service.runs.destination import destination, is_new
from rl_service.storage.locations import inside, is_uri
from rl_service.storage.workspace import claimed
from rl_service.sweeps.grid import Grid, parse_grid

if TYPE_CHECKING:
    from rl_service.sweeps.sweep import Sweep
    from rl_service.sweeps.trial import Planned

REDRAW_SECONDS, LOG_SECONDS = 0.5, 60
MAX_LINES = 50  # of settings; the rest are in summary.csv


class SweepProgress:
    """A table of the running trials on a terminal; a line a minute in a log."""

    def __init__(self, sweep: Sweep) -> None:
        self.sweep = sweep
        self.live = Live(console=console, auto_refresh=False, transient=True)
        self.started = self.shown = time.monotonic()

    def update(self) -> None:
        if time.monotonic() - self.shown > (REDRAW_SECONDS if console.is_terminal else LOG_SECONDS):
            self.shown = time.monotonic()
            self.live.update(self._table(), refresh=True) if console.is_terminal else say(self._tally())

    def _tally(self) -> str:
        sweep, elapsed = self.sweep, timedelta(seconds=int(time.monotonic() - self.started))
        failed = f" ({len(sweep.failures)} failed)" if sweep.failures else ""
        doing = "saving" if sweep.stop.is_set() else "running"
        return f"{sweep.done:,} of {sweep.total:,} trials done{failed}, {len(sweep.progress)} {doing}, after {elapsed}"

    def _table(self) -> Table:
        columns = [Column(name, no_wrap=True) for name in ("setting", "seed", "", "steps", "latest evaluation")]
        table = Table(*columns, box=None, caption=self._tally(), caption_justify="left")
        for path, row in islice(self.sweep.progress.items(), max(console.height - 4, 1)):
            trial, steps = self.sweep.active[path], row["env_steps"]
            shown = dict(islice(headline(row).items(), 2))
            bar = ProgressBar(trial.steps, steps, width=12)
            table.add_row(trial.label, str(trial.seed), bar, f"{steps:,}", figures(shown))
        return table


def sweep_command(arguments: list[str], out: str | None, dry_run: bool, allow_changed_code: bool) -> None:
    files = [argument for argument in arguments if names_file(argument)]
    grid = parse_grid(load_job(arguments), parse_overrides([word for word in arguments if word not in files]))
    from rl_service.sweeps.directory import OWN_FILES, WINNERS, SweepDirectory, as_first_resolved  # slow to import
    from rl_service.sweeps.trial import check_starts, disk_bytes, plan_grid

    here = os.environ.get("RAY_ADDRESS", "local") == "local"
    plans = plan_grid(grid, here)
    disk = disk_bytes(grid, plans)
    if is_new(out):
        check_starts(grid)
    if dry_run:
        _print_costs(grid, plans, disk)
        return
    location, tracking_uri = destination(out, Path(files[0]).stem if files else "sweep")
    with claimed(location, lambda name: name.partition("/")[0] in OWN_FILES or fnmatch(name, WINNERS)) as workspace:
        directory = SweepDirectory(workspace, grid, allow_changed_code)
        cells = zip(grid.cells, plans, strict=True)
        settled = [directory.settle(cell.folder, cell, of_cell[0]) for cell, of_cell in cells]
        if grid.search:
            today = [of_cell[0] for of_cell in plans]
            grid = replace(grid, cells=list(map(as_first_resolved, grid.cells, today, settled, strict=True)))
        if not is_uri(location):
            directory.check_room(disk)
        from rl_service.sweeps.sweep import Sweep
        from rl_service.sweeps.tune import run_on_tune

        gc.freeze()
        sweep = Sweep(grid, settled, directory, location, tracking_uri, here)
        progress = SweepProgress(sweep)

        def execute(sweep: Sweep) -> None:
            resumed = f", with {sweep.done:,} done already" if sweep.done else ""
            say(f"Sweeping {sweep.total:,} trials in {workspace.name}{resumed}")
            every_plan = [planned for of_cell in plans for planned in of_cell]
            with progress.live if console.is_terminal else nullcontext():
                # Only once Ray has started, because it sets handlers of its own.
                run_on_tune(sweep, every_plan, lambda: stop_on_signals(sweep.stop), progress.update)

        sweep.complete(execute)
        _print_results(sweep, grid.search.metric if grid.search else "return_mean")
    if failures := sweep.failures:
        lines = "".join(f"\n  {name}: {error}" for name, error in failures.items())
        raise TrainingError(f"{len(failures)} of {sweep.total:,} trials failed; run it again to retry them:{lines}")


def _print_costs(grid: Grid, plans: Sequence[Sequence[Planned]], disk: int) -> None:
    tasks = len(grid.cells[0].on_tasks())
    steps = [sum(planned.job["steps"] for planned in of_cell[:tasks]) // tasks for of_cell in plans]
    memory = [max(planned.replay_bytes for planned in of_cell) / 1e9 for of_cell in plans]
    rows = zip(grid.cells, steps, memory, strict=True)
    _print_lines([(cell.label, f"{count:>13,} steps  {size:6.2f} GB") for cell, count, size in rows])
    seeds, search = len(grid.seeds), grid.search
    each = f"({search.trials} tried × {grid.seeds_per_try} + {grid.confirmed * seeds} fresh)" if search else seeds
    on = f" × {tasks} tasks" if tasks > 1 else ""
    print(f"Trials: {len(grid.cells) * grid.trials_per_cell:,} = {len(grid.cells):,} settings × {each} seeds{on}")
    print(f"Steps: {sum(steps) * grid.trials_per_cell:,} in all")
    print(f"Memory: up to {max(memory):.2f} GB of replay for each trial")
    print(f"Disk: {disk / 1e9:,.1f} GB for the checkpoints that finished trials keep")


def _print_results(sweep: Sweep, metric: str) -> None:
    by_label = defaultdict(list)
    for path, entry in sweep.directory.entries.items():
        if entry["role"] != "search" and (outcome := sweep.outcomes.get(path)):
            by_label[entry["label"]].append(outcome)
    lines = []
    for label, outcomes in by_label.items():
        known = [value for outcome in outcomes if (value := outcome.evaluation.get(metric)) is not None]
        mean = figures({metric: statistics.fmean(known) if known else None})
        text = f"{mean}  (mean of {len(known)} of {len(outcomes)} seeds; test episodes, greedy actions)"
        if idle := sum(outcome.updates == 0 for outcome in outcomes):
            text += f"  {idle} never updated"
        elif poor := sum(outcome.evaluation.get("beats_random") is False for outcome in outcomes):
            text += f"  {poor} no better than random play"
        if any(outcome.evaluation.get("same_episodes") for outcome in outcomes):
            text += "  every copy of the environment played the same episodes"
        lines.append((label, text))
    _print_lines(lines)
    name = sweep.directory.workspace.name
    print(f"Finished {sweep.done - len(sweep.failures):,} of {sweep.total:,} trials. Results are in {name}")
    for study in sweep.studies:
        if study.winner_file:
            print(f"Winner: {inside(name, study.winner_file)}")
    if sweep.report:
        print(f"Report: {inside(name, *sweep.report.relative_to(sweep.path).parts)}")


def _print_lines(lines: Sequence[tuple[str, str]]) -> None:
    width = max((len(label) for label, _ in lines[:MAX_LINES]), default=0)
    for label, text in lines[:MAX_LINES]:
        print(f"{label:<{width}}  {text}")
    if len(lines) > MAX_LINES:
        print(f"and {len(lines) - MAX_LINES:,} more settings")
