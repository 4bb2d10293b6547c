"""`rl-service train`"""

import gc
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from rl_service.cli.console import console, figures, headline, say, stop_on_signals
from rl_service.cli.verdict import verdict
from rl_service.helpers.errors import InputError
from rl_service.jobs.files import load_job
from rl_service.jobs.schema import SWEEP_KEYS, Job
from rl_service.runs.destination import destination, is_new
from rl_service.runs.directory import RunDirectory
from rl_service.runs.metrics import Row, evaluation_in
from rl_service.storage.workspace import claimed

if TYPE_CHECKING:
    from rl_service.runs.train import Run
    from rl_service.training.plan import Plan

FIRST_SIGN, LONGEST_SILENCE = 5, 60  # seconds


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
        self.run: Run | None = None
        self.began, self.done = time.monotonic(), threading.Event()
        self.next_line = self.began + FIRST_SIGN

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Reports can be minutes apart on a slow environment, so a thread shows the rounds between them."""
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            yield
        finally:
            self.done.set()

    def _watch(self) -> None:
        while not self.done.wait(1):
            steps, now = self.run.env_steps if self.run else None, time.monotonic()
            if steps is not None and console.is_terminal:
                self.bar.update(self.task, completed=steps, refresh=True)
            elif now > self.next_line:
                self._line("Still starting" if steps is None else self._at(steps, now - self.began))

    def _at(self, steps: float, seconds: float) -> str:
        return f"step {steps:>9,} of {self.steps:,}  {seconds:5.0f} s"

    def _line(self, text: str) -> None:
        say(text)
        now = time.monotonic()
        self.next_line = now + min(max((now - self.began) / 2, FIRST_SIGN), LONGEST_SILENCE)

    def start(self, plan: Plan, env_steps: int) -> None:
        self.steps = plan.steps
        self.bar.reset(self.task, total=plan.steps, completed=env_steps, visible=True)

    def report(self, row: Row) -> None:
        shown = headline(evaluation_in(row))
        self.bar.update(self.task, completed=row["env_steps"], description=figures(shown) or None, refresh=True)
        if shown and not console.is_terminal:
            self._line(f"{self._at(row['env_steps'], row['wall_seconds'])}  {figures(shown)}")


def train_command(arguments: list[str], out: str | None, allow_changed_code: bool) -> None:
    progress = TrainingProgress()
    with progress.watching():
        _train(arguments, out, allow_changed_code, progress)


def _train(arguments: list[str], out: str | None, allow_changed_code: bool, progress: TrainingProgress) -> None:
    launched = time.time() - time.process_time()  # the process may be far older, if a script ended with `exec`
    requested = load_job(arguments)
    for key in sorted(requested.keys() & set(SWEEP_KEYS)):
        raise InputError(f"'{key}' is a key of sweeps: use `rl-service sweep`, or `seed` for one run")
    Job.parse(requested)  # refuses a misspelt key before the slow imports
    from rl_service.jobs.resolve import make_plan

    plan = make_plan(requested)
    plan.check_resources()
    if is_new(out):  # so that a refusal leaves no directory behind
        plan.start.check()
    job = plan.record
    location, tracking_uri = destination(out, job["algorithm"], job["env"])
    with claimed(location) as workspace:
        plan = RunDirectory(workspace.path, workspace.name).plan_to_continue(requested, plan)  # likewise, a change
        from rl_service.runs.train import Run

        gc.freeze()  # what imports made need never be scanned again

        def start(plan: Plan, env_steps: int) -> None:
            stop_on_signals(run.stop)  # only now: Ray sets its own handlers as it starts
            resumed = f", from step {env_steps:,}" if env_steps else ""
            say(f"Training {job['algorithm']} on {job['env']} for {plan.steps:,} steps in {workspace.name}{resumed}")
            progress.start(plan, env_steps)
            progress.run = run

        run = Run(requested, plan, workspace, tracking_uri, launched, on_start=start, on_report=progress.report)
        run.allow_changed_code = allow_changed_code
        with progress.bar:
            result = run.complete()
    print(f"Finished {result['env_steps']:,} steps in {result['wall_seconds']:.0f} s. Results are in {workspace.name}")
    print(f"Test episodes, greedy actions: {figures(result['evaluation'])}")
    if problem := verdict(result["evaluation"], result.get("updates")):
        print(problem)
