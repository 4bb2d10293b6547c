"""Runs cannot be lost: kills, signals, damage, rivals, and a tracking server that is down."""

import csv
import json
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import cli, contents, final_state, launch, mlflow_runs, refusal, succeeds, wait_for

from rl_service import load_policy
from rl_service.jobs.files import read_job
from rl_service.runs import tracking
from rl_service.runs.store import open_store

SMALL = ("training.num_envs=16", "training.batch_size=8", "training.warmup_steps=200", "evaluation.episodes=4")
LV = ("train", "algorithm=masac_lv", "env=box_pushing", "env_config.episode_limit=20", *SMALL)
VDN = ("train", "algorithm=vdn", "env=spread", *SMALL)


def result(run):
    return json.loads(Path(run, "result.json").read_text()) | {"wall_seconds": None}


def curve(run):
    with Path(run, "metrics.csv").open() as file:
        return [(row["env_steps"], row["evaluation/return_mean"], row["loss/critic"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("kill", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_ends_like_an_unbroken_one(kill):
    job = (*LV, "steps=8000", "evaluation.every=2000", "training.steps_per_update=64")
    succeeds(*job, "--out", "unbroken")
    process = launch(*job, "--out", "broken")
    wait_for(lambda: list(Path("broken/checkpoints").glob("000000004*.npz")), process)
    assert "in use by another process" in refusal(*job, "--out", "broken")
    process.send_signal(kill)
    output = process.communicate()[0]
    assert not Path("broken/result.json").exists()
    assert kill == signal.SIGKILL or (process.returncode == 130 and "Stopped and saved" in output)
    assert "from step" in succeeds(*job, "--out", "broken")

    ends = [final_state(run) | {"iteration": None} for run in ("broken", "unbroken")]
    np.testing.assert_equal(*ends)
    assert result("broken") == result("unbroken")
    assert kill != signal.SIGKILL or curve("broken") == curve("unbroken")
    client, runs = mlflow_runs()
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    histories = [client.get_metric_history(run.info.run_id, "evaluation/return_mean") for run in runs]
    assert [(m.step, m.value) for m in histories[0]] == [(m.step, m.value) for m in histories[1]]


def test_what_a_run_leaves():
    output = succeeds(
        *LV[:3], "steps=1500", "training.warmup_steps=200", "evaluation.episodes=32", "evaluation.every=500"
    )
    (run,) = Path("runs").iterdir()
    assert str(run) in output
    assert len(list(run.glob("checkpoints/*.npz"))) == 2
    evaluation = result(run)["evaluation"]
    assert {"episodes", "return_mean", "sampled_return_mean", "success_rate", "steps_to_target"} <= evaluation.keys()
    assert json.loads(cli("evaluate", run, "--json").out) == evaluation
    evaluated = [float(value) for _, value, _ in curve(run) if value]
    assert evaluation["return_mean"] != evaluated[-1]  # the test episodes are new ones
    assert load_policy(run, best=True).about["evaluation"]["return_mean"] == max(evaluated)

    client, (logged,) = mlflow_runs()
    assert logged.data.params["training.lambda2"] == "0.4" and "version.torch" in logged.data.tags
    assert logged.data.metrics["final/return_mean"] == evaluation["return_mean"]
    assert {"loss/latent", "latent/kl", "latent/intrinsic_reward", "throughput/env_steps_per_second"} <= {
        *logged.data.metrics
    }
    assert "policy.safetensors" in [artifact.path for artifact in client.list_artifacts(logged.info.run_id)]


def test_the_same_command_resumes_extends_or_refuses():
    job = (*VDN, "evaluation.every=500", "training.gamma=0.77")
    succeeds(*job, "steps=1000", "--out", "run")
    assert "is finished" in succeeds(*job, "steps=1000", "--out", "run")
    assert "is finished" in succeeds("train", "run/job.yaml", "--out", "run")
    assert "seed is 1, but the run in run has 0" in refusal(*job, "steps=1000", "seed=1", "--out", "run")
    assert "training.gamma is" in refusal(*job[:-1], "steps=1000", "--out", "run")
    assert "it can only grow" in refusal(*job, "steps=500", "--out", "run")

    succeeds(*job, "steps=2000", "--out", "run")
    succeeds(*job, "steps=2000", "training.schedule_steps=1000", "--out", "direct")
    assert read_job(Path("run/job.yaml")) == read_job(Path("direct/job.yaml"))
    np.testing.assert_equal(final_state("run")["learner"], final_state("direct")["learner"])
    assert result("run") == result("direct")
    assert [run.data.metrics["final/return_mean"] for run in mlflow_runs()[1]] == [
        result("run")["evaluation"]["return_mean"]
    ] * 2


def test_a_finished_run_is_kept_whether_or_not_it_can_be_extended():
    job = (*VDN, "evaluation.every=500")
    for out, lean in (("kept", "false"), ("dropped", "true")):
        succeeds(*job, "steps=1000", f"resources.lean_checkpoints={lean}", "--out", out)
    assert not list(Path("dropped").glob("checkpoints/*"))
    assert load_policy("dropped", best=True).about == load_policy("kept", best=True).about
    assert "is finished" in succeeds(*job, "steps=1000", "--out", "dropped")
    before = contents("dropped")
    assert "kept no checkpoint" in refusal(*job, "steps=2000", "--out", "dropped")
    assert contents("dropped") == before
    assert "from step" in succeeds(*job, "steps=2000", "--out", "kept")
    (earlier,) = Path("kept/earlier").iterdir()
    assert result(earlier) == result("dropped")
    assert json.loads(cli("evaluate", earlier, "--json").out) == result("dropped")["evaluation"]


def test_the_clock_starts_with_the_command_and_not_with_its_process(monkeypatch):
    monkeypatch.setattr("psutil.Process.create_time", lambda _: 0.0)  # as after `exec` in an old shell
    succeeds(*VDN, "steps=100", "--out", "run")
    assert json.loads(Path("run/result.json").read_text())["wall_seconds"] < 10**6


def test_a_directory_of_other_files_is_left_alone():
    Path("job.yaml").write_text("mine")
    assert "is not a run" in refusal(*VDN, "--out", ".")
    assert "cannot use" in refusal(*VDN, "--out", "job.yaml")
    assert Path("job.yaml").read_text() == "mine"


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:9000] + b"?" * 500 + data[9500:]]
)
def test_damaged_files_are_named_and_the_checkpoint_before_still_works(damage):
    job = (*VDN, "evaluation.every=500", "--out", "run")
    succeeds(*job, "steps=1000")
    for path in (newest := sorted(Path("run/checkpoints").glob("*.npz"))[-1], Path("run/policy.safetensors")):
        path.write_bytes(damage(path.read_bytes()))
    assert "policy.safetensors is damaged" in refusal("evaluate", "run")
    message = refusal(*job, "steps=1500")
    assert f"{newest} is corrupt" in message and "delete it to resume from step 624" in message
    assert Path("run/result.json").exists()
    newest.unlink()
    assert "from step 624" in succeeds(*job, "steps=1500")


def test_a_newer_format_is_refused():
    succeeds(*VDN, "steps=100", "--out", "run")
    Path("run/run.json").write_text('{"format": 99}')
    assert "from a newer rl-service" in refusal(*VDN, "--out", "run")


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint():
    job = ("algorithm=vdn", "env=toys:Poisoned", "env_config={actions: 2, steps: 50}", "evaluation.every=1000")
    status, _, err = cli("train", *job, *SMALL, "training.standardise_rewards=false", "steps=20000", "--out", "run")
    assert status == 1 and "the critic loss or its gradient is not finite at step" in err
    assert all(np.isfinite(values).all() for values in final_state("run")["learner"]["team"]["weights"].values())
    assert mlflow_runs()[1][0].info.status == "FAILED"


def test_metrics_reach_a_server_that_was_down_when_the_command_is_run_again(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://user:secret@127.0.0.1:{closed.getsockname()[1]}")
        output = succeeds(*VDN, "steps=1000", "--out", "run")
    assert "training goes on" in output and "run the same command again" in output and "secret" not in output
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    for _ in range(2):
        succeeds(*VDN, "steps=1000", "--out", "run")
    client, (run,) = mlflow_runs()
    assert [m.step for m in client.get_metric_history(run.info.run_id, "env_steps")] == [
        int(r[0]) for r in curve("run")
    ]


def test_metrics_reach_a_server_that_comes_back_once_each(monkeypatch):
    """The second batch arrives, but its answer is lost."""
    uri, rows, calls = f"sqlite:///{Path('mlflow.db').resolve()}", [], []
    client, experiment = open_store(uri)
    log_batch = client.log_batch

    def unreliable(run_id, metrics=(), **rest):
        log_batch(run_id, metrics, **rest)
        calls.extend(metrics[:1])
        if metrics and len(calls) == 2:
            raise ConnectionError

    client.log_batch = unreliable
    monkeypatch.setattr(tracking, "open_store", lambda uri: (client, experiment))
    monkeypatch.setattr(tracking, "SYNC_SECONDS", 0.01)
    tracker = tracking.Tracker(
        uri, tracking.TrackedRun("id", "name", {"odd [key]": 1}, {}, {"directory": "here"}, lambda: rows)
    )
    for step in range(1, 4):
        rows.append({"env_steps": step})
        wait_for(lambda step=step: len(calls) == step)
    tracker.close("FINISHED")
    (run,) = mlflow_runs()[1]
    assert [m.step for m in client.get_metric_history(run.info.run_id, "env_steps")] == [1, 2, 3]


def test_a_local_run_starts_no_process_and_opens_no_socket():
    watched = (
        "import sys\n"
        "network = ('socket.connect', 'socket.getaddrinfo')\n"
        "sys.addaudithook(lambda event, args: event in network and print('NETWORK', args))\n"
        "from rl_service.cli import main\n"
        "import atexit, psutil\n"
        "atexit.register(lambda: print('children', psutil.Process().children(), sys.modules['ray'].is_initialized()))\n"
        "main()"
    )
    output = subprocess.run(
        [sys.executable, "-c", watched, *VDN, "steps=500"], capture_output=True, text=True, check=True
    )
    assert "NETWORK" not in output.stdout and "children [] False" in output.stdout
    assert all(line.startswith(("Still starting", "Training", "step")) for line in output.stderr.splitlines()), (
        output.stderr
    )


def test_a_policy_loads_without_ray_mlflow_or_pickle():
    succeeds(*LV, "steps=100", "--out", "run")
    program = (
        "import sys, numpy, rl_service.saved.policy\n"
        "sys.addaudithook(lambda event, args: event == 'pickle.find_class' and print(args))\n"
        "policy = rl_service.load_policy('run')\n"
        "print(list(policy.act(dict.fromkeys(policy.agents, numpy.zeros(23)), {})), {'ray', 'mlflow'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "['agent_0', 'agent_1'] set()\n"


def test_in_a_ray_job_nothing_defaults_into_the_temporary_directory(monkeypatch, tmp_path):
    (tmp_path / "upload").mkdir()
    monkeypatch.chdir("upload")
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    for out in ((), ("--out", "runs/here")):
        assert "--out: a Ray job's current directory is deleted" in refusal(*VDN, *out)
    assert "MLFLOW_TRACKING_URI" in refusal(*VDN, "--out", "s3://bucket/run")
    succeeds(*VDN, "steps=100", "--out", tmp_path / "shared/run")
    assert (tmp_path / "shared/mlflow.db").exists() and not list(Path().iterdir())
