"""Helpers that many tests share."""

import io
import os
import subprocess
import sys
import time
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from rl_service import algorithm_classes
from rl_service.cli import main
from rl_service.envs import EnvMaker
from rl_service.runs.checkpoints import Checkpoints
from rl_service.runs.store import open_store, tracking_uri

TESTS = Path(__file__).parent


def build(algorithm, env, **job):
    """An RLlib Algorithm for a job. Forking this large process is slow, so copies step in it unless the job says."""
    job["resources"] = {"env_processes": 0} | job.get("resources", {})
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
    """Run the command in this process, which saves its imports. It forks no workers: see `build`."""
    out, err = io.StringIO(), io.StringIO()
    argv = patch.object(sys, "argv", ["rl-service", *map(str, arguments)])
    here = patch("rl_service.jobs.stage.EnvMaker", lambda *fields: replace(EnvMaker(*fields), processes=0))
    patient = patch("rl_service.cli.train.FIRST_SIGN", 600)  # or a busy machine would add a line
    with argv, here, patient, patch("signal.signal"), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as end:
            status = end.code or 0
    return Outcome(status, out.getvalue(), err.getvalue())


def succeeds(*arguments):
    """All that the command prints."""
    status, out, err = cli(*arguments)
    assert status == 0, err
    return out + err


def contents(folder):
    """Every file but the hidden ones, by its path inside the folder."""
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in Path(folder).rglob("[!.]*.*")
        if path.is_file()
    }


def final_state(run):
    """The newest checkpoint's, with replay's parts among the learners'."""
    checkpoints = Checkpoints(Path(run, "checkpoints"))
    state = checkpoints.load()["algorithm"]
    for part, rows in checkpoints.load_replay():
        state["learner"][part["team"]]["replay"][part["first"]] = rows
    return state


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


def wait_for(condition, process=None, seconds=300):
    """Poll until `condition()` holds, failing at once if `process` ends first."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert process is None or process.poll() is None, process.communicate()[0]
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def mlflow_runs(home="."):
    """A client for the default store in `home`, and its runs."""
    client, experiment = open_store(tracking_uri(Path(home)))
    return client, client.search_runs([experiment])
