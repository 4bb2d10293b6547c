"""Grid sweeps: kills, failures, extensions and MLflow."""

import json
import signal
import socket
from pathlib import Path

import pytest
from support import cli, launch, refusal, wait_for
from sweeping import TINY, family, finished, kill_driver, learned, new_store, statuses, sweep_here, trials

from rl_service.jobs.files import read_job

GAME = ("env=matrix_game", "steps=128", "grid.algorithm=[vdn, qmix]", *TINY)
OWN_ENV = '''
"""A user's task. Files in the current directory make the process that trains it stall, or die."""

import os, time
from pathlib import Path

from rl_service.envs.matrix_game import MatrixGame


class Task(MatrixGame):
    def __init__(self, copies, seed):
        super().__init__(self.Settings(), copies, seed)

    def advance(self, copies, actions):
        if list(Path().glob("*/trials/*/seed-1/checkpoints/*.npz")):
            if Path("die").exists():
                Path("die").unlink(missing_ok=True)
                os._exit(1)
            if Path("slow").exists():
                time.sleep(0.1)
        super().advance(copies, actions)
'''
OWN = ("env=own_task:Task", "steps=1024", "evaluation.every=256", *TINY)


@pytest.fixture
def own_task(monkeypatch):
    Path("own_task.py").write_text(OWN_ENV)
    monkeypatch.syspath_prepend(Path.cwd())
    new_store()


def test_a_killed_sweep_ends_like_an_unbroken_one_and_like_train(own_task):
    job = (*OWN, "grid.algorithm=[vdn, qmix]", "seeds=3")
    Path("die").touch()
    Path("slow").touch()
    process = launch("sweep", *job, "--out", "broken")
    wait_for(
        lambda: not Path("die").exists() and len(list(Path().glob("broken/trials/*/seed-1/ch*/*.npz"))) > 2, process
    )
    assert "in use by another process" in refusal("sweep", *job, "--out", "broken")
    output = kill_driver(process)
    before = finished("broken")
    assert "lost its worker" in output and 0 < len(before) < 6
    assert "RUNNING" in statuses(family("broken")[2])

    Path("slow").unlink()
    process = launch("sweep", *job, "--out", "broken")
    output = process.communicate()[0]
    assert process.returncode == 0, output
    assert all(
        line.startswith(("Sweeping", "[", "vdn", "qmix", "Finished", "Report")) or "trials done" in line
        for line in output.splitlines()
    )
    assert len(finished("broken")) == 6 and before.items() <= finished("broken").items()

    client, parent, children = family("broken")
    assert statuses([parent, *children]) == {"FINISHED": 7}
    assert {(run.info.run_name, run.data.tags["algorithm"]) for run in children} == {
        (f"{name} seed {seed}", name) for name in ("vdn", "qmix") for seed in range(3)
    }
    assert "report/report.html" in [file.path for file in client.list_artifacts(parent.info.run_id, "report")]
    assert len(Path("broken/summary.csv").read_text().splitlines()) == 3

    assert sweep_here(*job, "--out", "unbroken")[0].status == 0
    for trial in trials("unbroken"):
        assert learned(Path("broken", trial["path"])) == learned(Path("unbroken", trial["path"]))
    assert cli("train", *OWN, "algorithm=qmix", "seed=1", "--out", "alone").status == 0
    assert learned("alone") == learned("broken/trials/qmix/seed-1") != learned("broken/trials/qmix/seed-2")


@pytest.mark.slow
def test_ctrl_c_saves_a_trial_with_a_remote_runner(own_task):
    Path("slow").touch()
    job = (*OWN, "algorithm=vdn", "seeds=[1, 2, 3, 4]", "resources.env_runners=1")
    process = launch("sweep", *job, "--out", "sweep")
    wait_for(lambda: list(Path().glob("sweep/trials/vdn/seed-1/checkpoints/*.npz")), process)
    process.send_signal(signal.SIGINT)
    output = process.communicate()[0]
    assert process.returncode == 130 and "Stopped and saved" in output, output
    run = Path("sweep/trials/vdn/seed-1")
    last_step = int((run / "metrics.csv").read_text().splitlines()[-1].partition(",")[0])
    assert last_step <= int(max(run.glob("checkpoints/*.npz")).stem) < 1024
    _, parent, children = family("sweep")
    assert parent.info.status == "KILLED" and "KILLED" in statuses(children) and "RUNNING" not in statuses(children)


def test_more_seeds_or_steps_extend_it_and_other_changes_are_refused():
    assert len(sweep_here(*GAME, "--out", "sweep")[1]) == 2
    assert sweep_here(*GAME, "training.gamma=0.99", "--out", "sweep")[1] == []  # the default, spelled out
    _, ran = sweep_here(*GAME, "seeds=2", "--out", "sweep")
    assert [trial.path for trial in ran] == ["trials/vdn/seed-1", "trials/qmix/seed-1"]

    longer = ("env=matrix_game", "steps=512", *GAME[2:])
    assert len(sweep_here(*longer, "seeds=3", "--out", "sweep")[1]) == 6
    first, added = (read_job(Path(f"sweep/trials/vdn/seed-{seed}/job.yaml")) for seed in (0, 2))
    assert added == first | {"seed": 2} and (first["steps"], first["training"]["schedule_steps"]) == (512, 128)
    assert [run.data.metrics["env_steps"] >= 512 for run in family("sweep")[2]] == [True] * 6

    manifest = Path("sweep/sweep.json").read_text()
    for change, key in [
        ("training.gamma=0.5", "training.gamma"),
        ("algorithm=vdn", "grid.algorithm"),
        ("seed=1", "seeds"),
    ]:
        assert key in refusal("sweep", *longer, "seeds=3", change, "--out", "sweep")
    assert "steps is 128" in refusal("sweep", *GAME, "seeds=3", "--out", "sweep")
    assert Path("sweep/sweep.json").read_text() == manifest
    assert "is not a sweep" in refusal("sweep", *GAME, "--out", "sweep/trials/vdn/seed-0")


def test_a_failed_trial_is_named_stops_no_other_and_is_tried_again():
    job = ("algorithm=vdn", "grid.env=[toys:Poisoned, toys:Signal]", "env_config.actions=2", "steps=2048", *TINY)
    job += ("training.standardise_rewards=false",)  # which would tame the poisoned reward
    (status, out, err), _ = sweep_here(*job, "--out", "sweep", report=True)
    assert status == 1 and "1 of 2 trials failed" in err and "\n  toys:Poisoned seed 0" in err
    assert "Finished 1 of 2" in out and Path("sweep/report/report.html").exists()
    assert "Traceback" in Path("sweep/trials/toys_Poisoned/seed-0/error.txt").read_text()
    _, parent, children = family("sweep")
    assert (parent.info.status, statuses(children)) == ("FAILED", {"FAILED": 1, "FINISHED": 1})
    assert [trial.label for trial in sweep_here(*job, "--out", "sweep")[1]] == ["toys:Poisoned"]


def test_what_a_down_server_missed_is_sent_by_the_next_command(monkeypatch):
    with socket.socket() as closed, monkeypatch.context() as down:
        closed.bind(("127.0.0.1", 0))
        down.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{closed.getsockname()[1]}")
        (status, _, err), _ = sweep_here(*GAME, "--out", "sweep")
    assert status == 0 and "MLflow is behind" in err
    assert sweep_here(*GAME, "--out", "sweep")[1] == []
    _, parent, children = family("sweep")
    assert statuses([parent, *children]) == {"FINISHED": 3}
    for run in children:
        result = json.loads(Path("sweep", run.data.tags["trial"], "result.json").read_text())
        assert run.data.metrics["final/return_mean"] == result["evaluation"]["return_mean"]


def test_a_sweep_on_a_storage_uri_resumes_and_reports(monkeypatch):
    from pyarrow import fs

    class Store:
        @staticmethod
        def from_uri(uri):
            return fs.LocalFileSystem(), str(Path(uri.removeprefix("store://")).resolve())

    monkeypatch.setattr(fs, "FileSystem", Store)
    assert sweep_here(*GAME, "--out", "store://bucket/sweep")[0].status == 0
    (status, out, _), ran = sweep_here(*GAME, "seeds=2", "--out", "store://bucket/sweep", report=True)
    assert (status, [trial.seed for trial in ran]) == (0, [1, 1])
    assert "store://bucket/sweep/report/report.html" in out and Path("bucket/sweep/report/report.html").exists()
    assert len(finished("bucket/sweep")) == 4
