"""What the tests of sweeps and searches share."""

import json
import shutil
from collections import Counter
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
from safetensors.numpy import load_file
from support import cli, mlflow_runs, wait_for

from rl_service.runs.store import open_store

TINY = ("training.num_envs=16", "training.warmup_steps=32", "training.batch_size=8", "evaluation.episodes=8")


def sweep_here(*arguments, outcome=None, report=False):
    """`rl-service sweep` with this process in Tune's place. `outcome(trial)` may stand in for training too.

    Returns how the command ended, and the trials that it ran.
    """
    ran = []

    def one_by_one(sweep, *_):
        while trial := sweep.next_trial():
            ran.append(trial)
            sweep.finish(trial.path, outcome(trial) if outcome else sweep.worker.run(trial, sweep.stop, lambda _: None))

    new_store()
    with patch("rl_service.sweeps.tune.run_on_tune", one_by_one):
        if report:
            return cli("sweep", *arguments), ran
        with patch("rl_service.sweeps.sweep.Sweep._write_report"):
            return cli("sweep", *arguments), ran


def new_store():
    """Copying an empty MLflow database is much quicker than making one."""
    if not Path("mlflow.db").exists():
        shutil.copy(Path(_empty_store().name, "mlflow.db"), "mlflow.db")


@cache
def _empty_store():
    folder = TemporaryDirectory()
    open_store(f"sqlite:///{folder.name}/mlflow.db")
    return folder


def trials(sweep, role=None):
    listed = json.loads(Path(sweep, "sweep.json").read_text())["trials"]
    return [trial for trial in listed if role in (None, trial["role"])]


def finished(sweep):
    """When each finished trial's result was written."""
    return {path.parent: path.stat().st_mtime_ns for path in Path(sweep).rglob("result.json")}


def learned(run):
    """All that a run found, without the clock."""
    result = json.loads(Path(run, "result.json").read_text()) | {"wall_seconds": None}
    return result, weights(run)


def weights(run):
    return {name: array.tobytes() for name, array in load_file(Path(run, "policy.safetensors")).items()}


def family(sweep):
    """MLflow's client, the sweep's one parent run, and its children."""
    client, runs = mlflow_runs()
    [parent] = [run for run in runs if run.data.tags.get("role") == "sweep" and run.info.run_name == sweep]
    return client, parent, [run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id]


def statuses(runs):
    return dict(Counter(run.info.status for run in runs))


def kill_driver(process):
    """SIGKILL the command alone; everything that it started must follow."""
    started = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_for(lambda: all(map(is_gone, started)), seconds=90)
    return process.communicate()[0]
