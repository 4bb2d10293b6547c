"""What the commands show. Results go to standard output; progress and messages to standard error."""

import logging
import signal
import threading
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from rl_service.helpers.uris import without_secrets

NOT_IN_HEADLINE = ("env_steps", "episode_length", "sampled_return_mean")
HEADLINE_FIGURES = 5

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def say(text: str) -> None:
    console.print(without_secrets(text), soft_wrap=True)


class LogToConsole(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def figures(values: Mapping[str, Any]) -> str:
    numbers = {name: value for name, value in values.items() if not isinstance(value, bool)}
    return "  ".join(f"{name} {'-' if value is None else format(value, '.4g')}" for name, value in numbers.items())


def headline(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    """The figures of an evaluation that progress has room for."""
    return dict(islice(((k, v) for k, v in evaluation.items() if k not in NOT_IN_HEADLINE), HEADLINE_FIGURES))


def stop_on_signals(stop: threading.Event) -> None:
    """Ctrl-C and SIGTERM ask the work to save and stop. A second Ctrl-C stops it at once."""

    def ask(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, ask)
    signal.signal(signal.SIGTERM, ask)


def print_table(title: str, rows: Iterable[tuple[str, ...]]) -> None:
    table = Table(Column(no_wrap=True), box=None, show_header=False)
    for row in rows:
        table.add_row(*row)
    output = Console(markup=False, highlight=False, emoji=False)
    output.width = output.width if output.is_terminal else 200
    output.print(title, table, "", sep="\n")
