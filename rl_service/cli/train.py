"""`rl-service train`"""

import gc
import time
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from rl_service.cli.console import console, figures, headline, say, stop_on_signals
from rl_service.cli.verdict import verdict
from rl_service.helpers.errors import InputError
from rl_service.jobs.files import load_job
from rl_service.jobs.schema import SWEEP_KEYS, Job
from rl_service.runs.directory import RunDirectory
from rl_service.runs.locations import destination
from rl_service.runs.metrics import Row, evaluation_in
from rl_service.runs.workspace import claimed

if TYPE_CHECKING:
    from rl_service.training.plan import Plan


class TrainingProgress:
    """A bar with the latest evaluation on a terminal; a line for each evaluation in a log."""

    def __init__(self) -> None:
        self.bar = Progress(
            BarColumn(bar_width=20),
            TextColumn("{task.completed:,.0f}/{task.total:,.0f}"),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=console,
            disable=not console.is_terminal,
            auto_refresh=False,
            transient=True,
        )
        self.task = self.bar.add_task("", visible=False)

    def start(self, plan: Plan, env_steps: int) -> None:
        self.steps = plan.steps
        self.bar.reset(self.task, total=plan.steps, completed=env_steps, visible=True)

    def report(self, row: Row) -> None:
        shown = headline(evaluation_in(row))
        self.bar.update(self.task, completed=row["env_steps"], description=figures(shown) or None, refresh=True)
        if shown and not console.is_terminal:
            say(f"step {row['env_steps']:>9,} of {self.steps:,}  {row['wall_seconds']:5.0f} s  {figures(shown)}")


def train_command(arguments: list[str], out: str | None, allow_changed_code: bool) -> None:
    launched = time.time() - time.process_time()  # the process may be far older, if a script ended with `exec`
    requested = load_job(arguments)
    for key in sorted(requested.keys() & set(SWEEP_KEYS)):
        raise InputError(f"'{key}' is a key of sweeps: use `rl-service sweep`, or `seed` for one run")
    Job.parse(requested)  # refuses a misspelt key before the slow imports
    from rl_service.jobs.resolve import make_plan

    plan = make_plan(requested)
    plan.check_resources()
    job = plan.record
    location, tracking_uri = destination(out, job["algorithm"], job["env"])
    with claimed(location) as workspace:
        plan = RunDirectory(workspace.path, workspace.name).plan_to_continue(requested, plan)  # likewise, a change
        from rl_service.runs.train import Run

        gc.freeze()  # what imports made need never be scanned again
        progress = TrainingProgress()

        def start(plan: Plan, env_steps: int) -> None:
            stop_on_signals(run.stop)  # only now: Ray sets its own handlers as it starts
            resumed = f", from step {env_steps:,}" if env_steps else ""
            say(f"Training {job['algorithm']} on {job['env']} for {plan.steps:,} steps in {workspace.name}{resumed}")
            progress.start(plan, env_steps)

        run = Run(requested, plan, workspace, tracking_uri, launched, on_start=start, on_report=progress.report)
        run.allow_changed_code = allow_changed_code
        with progress.bar:
            result = run.complete()
    print(f"Finished {result['env_steps']:,} steps in {result['wall_seconds']:.0f} s. Results are in {workspace.name}")
    print(f"Test episodes, greedy actions: {figures(result['evaluation'])}")
    if problem := verdict(result["evaluation"], result.get("updates")):
        print(problem)
