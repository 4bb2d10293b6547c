"""Real clusters on loopback: jobs submitted to a head, and workers and nodes that die."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import Mock

import psutil
import pytest
from support import TESTS, launch, mlflow_runs, wait_for

from rl_service.rllib.cluster import private_environment, until_started
from rl_service.runs.metrics import read_rows

RAY = str(Path(sys.executable).with_name("ray"))


@pytest.fixture
def private():
    """The environment that the product gives Ray, with a short temporary path for its sockets."""
    with tempfile.TemporaryDirectory() as home:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        yield os.environ | private_environment(Path(home)) | {"RAY_TMPDIR": home, "PATH": path}


@contextmanager
def running(command, environment):
    """A process, ended afterwards with all that it started."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with psutil.Popen(command, env=environment, start_new_session=True, **pipes) as process:
        try:
            yield process
        finally:
            end([process, *process.children(recursive=True)])


def end(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def start_head(stack, environment):
    """The dashboard's address, once the head takes jobs. It runs until `stack` closes."""
    names = "port", "dashboard-port", "dashboard-agent-listen-port", "ray-client-server-port"
    ports = {name: free_port() for name in names}
    head = [RAY, "start", "--head", "--block", "--num-cpus=2", *(f"--{name}={port}" for name, port in ports.items())]
    process = stack.enter_context(running(head, environment))
    if not any("Ray runtime started" in line for line in process.stdout):
        raise RuntimeError("The head timed out during startup, or failed: see its standard error")
    wait_for(lambda: listening(ports["dashboard-agent-listen-port"]), process)  # it takes jobs, and starts last
    return f"http://127.0.0.1:{ports['dashboard-port']}"


def test_a_node_that_times_out_is_started_again_but_not_for_ever():
    slow = Exception("The current node timed out during startup.")
    assert until_started(Mock(side_effect=[slow, slow, "node"])) == "node"
    for failures in ([slow] * 3, [OSError("No space left on device")]):
        with pytest.raises(Exception, match=str(failures[0])):
            until_started(Mock(side_effect=[*failures, "node"]))


def test_jobs_submitted_to_a_head_outlive_their_directory(private, tmp_path):
    (tmp_path / "project/envs").mkdir(parents=True)
    shutil.copy(TESTS / "toys.py", "project/envs/mine.py")
    Path("project/job.yaml").write_text("algorithm: mappo\nenv: envs.mine:Duel\nself_play: true\nsteps: 4000\n")
    search = "seeds=1", "search.trials=1"

    def job(*arguments, **changes):
        command = [RAY, "job", "submit", f"--address={address}", "--working-dir=.", "--", "rl-service"]
        command += map(str, arguments)
        return subprocess.run(command, env=private | changes, cwd="project", capture_output=True, text=True)

    with ExitStack() as stack:
        address = until_started(lambda: start_head(stack, private))
        for arguments in (
            ("train", "job.yaml", "resources.env_runners=1", "--out", tmp_path / "shared/run"),
            ("sweep", "job.yaml", *search, f"init_from={tmp_path}/shared/run", "--out", tmp_path / "shared/sweep"),
        ):
            done = job(*arguments)
            assert done.returncode == 0, done.stdout + done.stderr
        assert "auth" in job("list", RAY_AUTH_TOKEN="wrong").stderr.lower()
    shutil.rmtree(Path(private["RAY_TMPDIR"], "ray"))  # the jobs' directories with it

    assert len(list(Path("shared").glob("[rs]*/**/result.json"))) == 3 and Path("shared/sweep/summary.csv").exists()
    client, runs = mlflow_runs("shared")
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    assert all(client.list_artifacts(run.info.run_id) for run in runs)


@pytest.mark.slow
def test_a_run_outlasts_a_runner_a_learner_and_a_node(private):
    job = [
        "algorithm=vdn",
        "env=toys:Signal",
        "env_config={actions: 2, steps: 4}",
        "steps=14000",
        "evaluation.every=1000",
    ]
    job += [
        "training={num_envs: 16, rollout_length: 4, warmup_steps: 3000, batch_size: 32}",
        "resources={env_runners: 1, learners: 2}",
    ]
    with running([sys.executable, TESTS / "ray_nodes.py", "3", "3"], private | {"PYTHONPATH": str(TESTS)}) as cluster:
        driver = launch("train", *job, "--out", "run", **private | {"RAY_ADDRESS": cluster.stdout.readline().strip()})

        def worker(kind):
            for process in cluster.children(recursive=True):
                with suppress(psutil.NoSuchProcess):  # idle workers come and go
                    if f"ray::{kind}" in " ".join(process.cmdline()):
                        return process
            raise AssertionError(f"no {kind} is running")

        def reach(step):
            wait_for(lambda: any(row["env_steps"] >= step for row in read_rows(Path("run/metrics.csv"))), driver)

        try:
            reach(1500)
            worker("TeamEnvRunner").kill()
            reach(4500)
            worker("TeamLearner").kill()
            reach(7500)
            raylet = next(parent for parent in worker("TeamLearner").parents() if parent.name() == "raylet")
            end([raylet, *raylet.children(recursive=True)])
            output = driver.communicate(timeout=600)[0]
        finally:
            driver.kill()

    assert driver.returncode == 0 and output.count("resuming from the last checkpoint") >= 2, output
    rows = read_rows(Path("run/metrics.csv"))
    assert [row["env_steps"] for row in rows] == sorted({row["env_steps"] for row in rows})
    assert (
        rows[0]["evaluation/return_mean"]
        < 4
        == json.loads(Path("run/result.json").read_text())["evaluation"]["return_mean"]
    )
    assert [run.info.status for run in mlflow_runs()[1]] == ["FINISHED"]


def test_a_run_waits_for_a_cluster_to_grow_and_fills_both_its_nodes(private):
    """Placed one by one, the runners would take a core of each node, and leave neither to the learner."""
    job = ["algorithm=vdn", "env=matrix_game", "steps=64", "resources={env_runners: 2, learners: 1, threads: 2}"]
    managed = {"RAY_NODE_TYPE_NAME": "workers"}  # as an autoscaler starts its nodes
    with running([sys.executable, TESTS / "ray_nodes.py", "2"], private | managed) as cluster:
        driver = launch("train", *job, "--out", "run", **private | {"RAY_ADDRESS": cluster.stdout.readline().strip()})
        try:
            assert any("Waiting for the cluster to grow, to hold 4 CPUs" in line for line in driver.stdout)
            print(2, file=cluster.stdin, flush=True)
            output = driver.communicate(timeout=300)[0]
        finally:
            driver.kill()
    assert driver.returncode == 0 and Path("run/result.json").exists(), output
