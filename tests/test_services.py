"""What clusters and services do to a run. Those that cannot run here give their documented replies."""

import json
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
from filelock import FileLock
from s3_stand_in import s3
from support import cli, launch, mlflow_runs, refusal, succeeds, wait_for
from tiny import small_overrides

from rl_service import InputError, TrainingError
from rl_service.helpers import memory
from rl_service.runs import destination
from rl_service.runs.tracking import TrackedRun
from rl_service.storage import lease
from rl_service.storage.workspace import claimed
from rl_service.sweeps.tracking import Family

TRAIN = ("train", "algorithm=vdn", "env=user_envs:Toy", "evaluation.episodes=1", *small_overrides("vdn"))


def test_credentials_for_one_prefix_of_a_bucket_are_enough(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with s3("lab/me/") as server:
        uri = f"s3://key:secret@bucket/lab/me/run{server.query}"
        succeeds(*TRAIN, "steps=32", "--out", uri)
        assert "from step" in succeeds(*TRAIN, "steps=64", "--out", uri)
        result = json.loads(server.objects["lab/me/run/result.json"])
        assert json.loads(cli("evaluate", uri, "--json").out) == result["evaluation"]
        succeeds("report", uri)
    assert sum(key.endswith("result.json") for key in server.objects) == 2 and len(mlflow_runs()[1]) == 1
    assert "lab/me/run/report/report.html" in server.objects
    assert not [key for key, content in server.objects.items() if "partial" in key and content]


def test_a_deleted_experiment_is_named_with_its_remedy():
    succeeds(*TRAIN, "steps=32", "--out", "run")
    client, (run,) = mlflow_runs()
    client.delete_experiment(number := run.info.experiment_id)
    last_words = [line for line in succeeds(*TRAIN, "steps=64", "--out", "run").splitlines() if "MLflow" in line][-1]
    assert (
        f"'rl-service' was deleted; bring it back with `mlflow experiments restore --experiment-id {number}`"
        in last_words
    )
    client.restore_experiment(number)
    succeeds(*TRAIN, "steps=64", "--out", "run")
    assert [run.data.metrics["env_steps"] >= 64 for run in mlflow_runs()[1]] == [True]


@pytest.mark.parametrize(("artifacts", "accepted"), [(None, False), ("/gone/mlruns/1", False), ("s3://b/mlruns", True)])
def test_a_ray_job_tracks_to_a_database_only_if_artifacts_have_a_home(artifacts, accepted, monkeypatch):
    experiment = artifacts and SimpleNamespace(artifact_location=artifacts)
    monkeypatch.setattr(
        destination, "connect", lambda uri: SimpleNamespace(get_experiment_by_name=lambda _: experiment)
    )
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "postgresql+psycopg2://mlflow@db/mlflow")
    if accepted:
        assert destination.destination("/shared/run")[0] == "/shared/run"
    else:
        assert "a database keeps no artifacts" in refusal(*TRAIN, "--out", Path.cwd().parent / "run")


def test_only_the_drivers_machine_writes_to_sqlite():
    entry, parent = {"setting": {}, "label": "", "role": "", "path": "", "seed": 0}, TrackedRun("", "", {}, {}, {})
    for uri, host, used in (
        ("sqlite:///a.db", socket.gethostname(), True),
        ("sqlite:///a.db", "far", False),
        ("http://a", "far", True),
    ):
        assert Family(uri, parent, host).child(entry)["tracking_uri"] == (uri if used else None)


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/", {"memory.max": 300_000_000}),
        ("0::/slurm/job/step", {"slurm/job/memory.max": 300_000_000, "slurm/job/step/memory.max": "max"}),
        ("4:memory:/docker/abc", {"memory/memory.limit_in_bytes": 300_000_000}),
    ],
)
def test_replay_must_fit_the_containers_memory(group, files, monkeypatch):
    for name, text in (files | {"own": group}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "GROUPS", Path())
    monkeypatch.setattr(memory, "OWN_GROUPS", Path("own"))
    assert "has 0.3 GB" in refusal("train", "algorithm=vdn", "env=spread", "training.replay_size=5000000")


def test_a_slow_run_that_is_given_no_time_to_save_resumes_from_its_last_round():
    """`ray job stop` sends SIGTERM, and SIGKILL 3 s later. Here a report would take hours to come."""
    job = (*TRAIN[:2], "env=user_envs:Slow", *TRAIN[3:], "steps=10000000", "teams.all.agents='*'", "--out", "run")
    process = launch(*job)
    (saved,) = wait_for(lambda: list(Path("run/checkpoints").glob("*.npz")), process)
    process.send_signal(signal.SIGKILL)
    process.communicate()
    process = launch(*job)
    assert any(f"from step {int(saved.stem):,}" in line for line in process.stdout)
    process.send_signal(signal.SIGTERM)
    assert "Stopped and saved" in process.communicate()[0]


class TestALockThatOutlivesItsNode:
    @pytest.fixture(autouse=True)
    def held(self, monkeypatch):
        monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.05)
        monkeypatch.setattr(lease, "LEASE_SECONDS", 0.5)
        Path("run").mkdir()
        Path("run/.lease").write_text("lost-node 1 abc 0")
        with FileLock("run/.lock"):
            yield

    def test_another_node_takes_over(self):
        succeeds(*TRAIN, "steps=32", "--out", "run")
        assert Path("run/result.json").exists() and not Path("run/.lease").exists()

    def test_but_not_from_one_that_still_runs(self, monkeypatch):
        monkeypatch.setattr(lease, "LEASE_SECONDS", 60)
        threading.Timer(0.5, Path("run/.lease").write_text, ["lost-node 1 abc 1"]).start()
        with pytest.raises(InputError, match="in use"), claimed("run"):
            pass

    def test_an_owner_that_comes_back_stops_writing(self, monkeypatch):
        with claimed("run") as place, place.lease._renewing:
            Path("run/.lease").write_text("its successor")
        with pytest.raises(TrainingError, match="taken over"):
            place.check_owned()
        assert Path("run/.lease").read_text() == "its successor"


def test_windows_is_told_that_it_is_not_supported():
    program = "import sys; sys.platform = 'win32'; import rl_service"
    assert (
        "does not support Windows"
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
