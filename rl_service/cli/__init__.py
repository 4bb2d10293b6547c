"""The `rl-service` command. Each subcommand imports what it needs, so `--help` and refusals are quick."""

import atexit
import gc
import logging
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from rl_service.cli.console import LogToConsole, say
from rl_service.helpers.errors import InputError, Interrupted, TrainingError
from rl_service.helpers.uris import without_secrets


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except typer.TyperException as misuse:  # it quotes the argument
            misuse.message = without_secrets(misuse.message)
            raise


app = typer.Typer(
    cls=Commands,
    help="Train, compare and export multi-agent policies.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

JobArguments = Annotated[
    list[str] | None,
    typer.Argument(metavar="[JOB.yaml] [KEY=VALUE ...]", help="A job file or a bundled job's name, then overrides."),
]
Overrides = Annotated[list[str] | None, typer.Argument(metavar="[KEY=VALUE ...]", help="Changes to the job.")]
RunPath = Annotated[str, typer.Argument(metavar="RUN_DIR", help="A run directory.")]
Out = Annotated[str | None, typer.Option(metavar="DIR", help="Where results go. Give it again to resume.")]
Best = Annotated[bool, typer.Option("--best", help="Use the best policy of periodic evaluation, not the final one.")]
GoOn = Annotated[
    bool, typer.Option("--allow-changed-code", help="Resume although the environment's code has changed since.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


@app.command()
def train(arguments: JobArguments = None, out: Out = None, allow_changed_code: GoOn = False) -> None:
    """Train one run, or resume it."""
    from rl_service.cli.train import train_command

    train_command(arguments or [], out, allow_changed_code)


@app.command()
def sweep(
    arguments: JobArguments = None,
    out: Out = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check every trial and count the cost; run none.")] = False,
    allow_changed_code: GoOn = False,
) -> None:
    """Run seeds × grid, or an Optuna search, and report on it; or resume it."""
    from rl_service.cli.sweep import sweep_command

    sweep_command(arguments or [], out, dry_run, allow_changed_code)


@app.command()
def evaluate(
    run: RunPath,
    overrides: Overrides = None,
    episodes: Annotated[int | None, typer.Option(min=1, help="By default, as many as the run used.")] = None,
    video: Annotated[str | None, typer.Option(metavar="FILE", help="Also record play, as .gif or .mp4.")] = None,
    best: Best = False,
    json: Json = False,
) -> None:
    """Score a run's policy on test episodes."""
    from rl_service.cli.evaluate import evaluate_command

    evaluate_command(run, overrides or [], episodes, best, video, json)


@app.command()
def report(
    sweeps: Annotated[list[str], typer.Argument(metavar="SWEEP_DIR ...", help="Sweeps, runs or earlier reports.")],
    out: Annotated[str | None, typer.Option(metavar="DIR", help="By default, report/ in the first of them.")] = None,
    metric: Annotated[str | None, typer.Option(help="The evaluation figure to compare; by default the task's.")] = None,
    threshold: Annotated[float | None, typer.Option(help="Report the time to reach this value.")] = None,
) -> None:
    """Draw curves, tables and statistics."""
    from rl_service.cli.report import report_command

    report_command(sweeps, out, metric, threshold)


@app.command()
def tournament(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="PLAYER PLAYER ... [KEY=VALUE ...]",
            help="Runs, policy files, random or module:function; then changes to the first run's task.",
        ),
    ],
    episodes: Annotated[int, typer.Option(min=1, max=10**6, help="For each pair of players, in each seat.")] = 100,
    opening: Annotated[
        int | None,
        typer.Option(min=0, help="Steps at random that begin each game; by default 2 if all would be alike."),
    ] = None,
    json: Json = False,
) -> None:
    """Play saved policies and scripts against each other, and rate them."""
    from rl_service.cli.tournament import tournament_command

    tournament_command(arguments, episodes, opening, json)


@app.command()
def export(
    run: RunPath,
    out: Annotated[str, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    overrides: Overrides = None,
    best: Best = False,
    any_agents: Annotated[bool, typer.Option("--any-agents", help="Leave the number of agents open.")] = False,
) -> None:
    """Write a run's policy as ONNX."""
    from rl_service.cli.export import export_command

    export_command(run, overrides or [], out, best, any_agents)


@app.command()
def check(
    env: Annotated[str, typer.Argument(metavar="ENV", help="A built-in task, a registry id, or module:factory.")],
    overrides: Overrides = None,
) -> None:
    """Describe an environment, and say what in it breaks the API."""
    from rl_service.cli.check import check_command

    check_command(env, overrides or [])


@app.command("list")
def list_names(name: Annotated[str | None, typer.Argument(help="An algorithm, environment or job.")] = None) -> None:
    """List algorithms, environments and bundled jobs, or one's settings."""
    from rl_service.cli.listing import list_command

    list_command(name)


@app.command()
def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open the MLflow UI on the store that runs log to, on loopback."""
    from rl_service.cli.ui import ui_command

    ui_command(port)


def main() -> None:
    for threads in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # `resources.threads` decides, not the core count
        os.environ.setdefault(threads, "1")
    # Imports make a million objects that live for ever. Scanning them, on the way in and out, would take two seconds.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    warnings.filterwarnings("ignore", module=r"(ray|mlflow|gymnasium|pettingzoo|pygame|sqlalchemy)\b")
    log = logging.getLogger("rl_service")
    log.handlers = [LogToConsole()]
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        app(prog_name="rl-service")
    except Interrupted as stop:
        say(f"{stop}. To resume, run the same command with the same --out.")
        sys.exit(130)
    except (InputError, TrainingError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
