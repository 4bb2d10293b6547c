"""Outside environments' copies in worker processes."""

import os
import signal
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import psutil
import pytest
from support import build, launch, train, wait_for
from tiny import small

from rl_service import InputError, TrainingError
from rl_service.envs import EnvMaker
from rl_service.envs.outside.adapter import process_count
from rl_service.envs.outside.lookup import find_factory

AUTO = {"env_processes": "auto"}


@pytest.mark.parametrize("env", ["user_envs:Noisy", "shapes:Lamps"])
def test_results_do_not_depend_on_the_number_of_processes(env):
    """One draws from the global generators, and one from its own."""

    def outcome(processes):
        trained = train("qmix", env, 100, training=small("qmix", num_envs=5), resources={"env_processes": processes})
        assert len(trained.env_runner.rollout.match.env.env.hosts) == max(processes, 1)
        return trained.get_weights(), trained.evaluate()

    here = outcome(0)
    np.testing.assert_equal([outcome(1), outcome(3)], [here, here])


def test_auto_follows_the_cost_of_a_step(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 4)
    monkeypatch.delenv("RAY_RAYLET_PID", raising=False)
    maker = EnvMaker("shapes:Lamps")

    def count(seconds, cpu_seconds):
        return process_count(
            replace(maker, survey=replace(maker.survey, step_seconds=seconds, step_cpu_seconds=cpu_seconds)), 16
        )

    assert [count(1e-5, 1e-5), count(1e-3, 1e-3), count(0.05, 1e-4)] == [1, 4, 16]
    assert process_count(EnvMaker("shapes:Waiting", {"seconds": 0.01}).resolved(), 16) == 16


@pytest.mark.parametrize(("wish", "words"), [("crash", "exited with status 3"), ("hang", "gave no answer")])
def test_a_copy_that_breaks_down_is_restarted_and_reported(wish, words, caplog):
    resources = {"env_processes": 2, "env_timeout": 2}
    built = build("vdn", "shapes:Fragile", steps=500, training=small("vdn", stagger=False), resources=resources)
    built.training_step()
    Path(f"wish.{wish}").touch()
    built.training_step()
    rows = built.rounds.sample.fragments["team"]
    (lost,) = (~rows.valid[0]).nonzero().flatten()
    assert rows.starts[1, lost] and not rows.team_reward[0, lost] and words in caplog.text
    result = built.train()["env_runners"]
    assert (result["env_restarts"], result["episode_length"]) == (1, 4)


def test_a_copy_that_keeps_crashing_ends_the_run():
    built = build("vdn", "shapes:Fragile", training=small("vdn"), resources={"env_processes": 1})
    Path("always").touch()
    with pytest.raises(TrainingError, match="died of SIGKILL, 4 times"):
        built.training_step()


@pytest.mark.parametrize(("lock", "copies"), [("flock", 1), ("lockf", 16)])
def test_a_simulator_with_one_licence_trains_and_evaluates(lock, copies):
    built = build(
        "vdn",
        "shapes:Licensed",
        resources=AUTO,
        env_config={"lock": lock},
        steps=600,
        evaluation={"every": 200, "episodes": 3},
    )
    while not (result := built.train())["done"]:
        pass
    built.stop()
    assert built.plan.scored.settings.num_envs == copies and result["evaluation"]["episode_length"] == 4
    if copies == 1:
        with pytest.raises(InputError, match="only one copy"):
            build("vdn", "shapes:Licensed", resources=AUTO, training={"num_envs": 2})


def alive():
    pids = [int(pid) for path in Path().glob("pids.*") for pid in path.name.split(".")[1:]]
    return [
        process
        for process in psutil.process_iter(["status"])
        if process.pid in pids and process.info["status"] != "zombie"
    ]


def test_closing_ends_the_processes_and_their_helpers():
    with closing(EnvMaker("shapes:Waiting", {"seconds": 0}, processes=2)(2, 0)) as env:
        env.reset()
        wait_for(lambda: len(alive()) == 4, seconds=20)
    wait_for(lambda: not alive(), seconds=20)


def test_a_slow_run_shows_progress_and_no_process_outlives_its_kill():
    process = launch("train", "algorithm=mappo", "env=shapes:Waiting", "training.rollout_length=4", "--out", "run")
    assert any(line.startswith("step") for line in process.stdout)
    Path("stuck").touch()
    wait_for(Path("is_stuck").exists, process)
    assert len(alive()) >= 32
    process.send_signal(signal.SIGKILL)
    process.communicate()
    wait_for(lambda: not alive(), seconds=20)


def test_a_factory_may_use_tunes_registry_while_ray_runs(monkeypatch):
    """In a fork, Ray's client never answers."""
    from ray import tune
    from ray.experimental import internal_kv

    def make():
        tune.register_env("lamps", lambda config: find_factory("shapes:Lamps", [])())
        return find_factory("lamps", [])()

    monkeypatch.setattr(internal_kv, "global_gcs_client", Mock(spec=[]))  # which raises at any call
    monkeypatch.setattr(tune.registry._global_registry, "_prefix", "job")  # or it would start Ray to ask
    assert EnvMaker(make).resolved().teams == EnvMaker("shapes:Lamps").resolved().teams
