"""Helpers that many tests share."""

import io
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from rl_service import algorithm_classes
from rl_service.cli import main

TESTS = Path(__file__).parent


def build(algorithm, env, **job):
    """An RLlib Algorithm for a job."""
    return algorithm_classes(algorithm)[1]().job(env=env, **job).build_algo()


def train(algorithm, env, steps, **job):
    """The same after `steps` steps, with next to no evaluation on the way."""
    built = build(algorithm, env, **{"steps": steps, "evaluation": {"episodes": 8}} | job)
    while built.env_steps < steps:
        built.training_step()
    return built


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def cli(*arguments):
    """Run the command in this process, which saves its imports."""
    out, err = io.StringIO(), io.StringIO()
    with patch.object(sys, "argv", ["rl-service", *map(str, arguments)]), redirect_stdout(out), redirect_stderr(err):
        with patch("signal.signal"):
            try:
                main()
            except SystemExit as end:
                status = end.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def refusal(*arguments):
    """The one-line message with which the command refuses bad input."""
    status, out, err = cli(*arguments)
    assert (status, out) == (2, ""), err
    assert len(err.strip().splitlines()) == 1, err
    return err


def launch(*arguments, **environment):
    """Start the command as a process of its own, which can import the modules in tests/."""
    return subprocess.Popen(
        [sys.executable, "-m", "rl_service", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(TESTS)} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
