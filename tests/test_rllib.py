"""The algorithms as RLlib sees them, in one process and on a Ray that the product starts."""

import ipaddress
import os
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import pytest
import ray
import torch
from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
from support import TESTS, build, train
from test_contract import ANY_SCALE, quick

from rl_service import MASACLV, VDN, InputError, MASACLVConfig, VDNConfig, start_ray
from rl_service.rllib.cluster import private_environment

SMALL = {"num_envs": 8, "rollout_length": 4, "batch_size": 16, "warmup_steps": 32, "steps_per_update": 16}


def small_config():
    return MASACLVConfig().environment("box_pushing").training(lambda2=0.7, **SMALL).evaluation(every=1000, episodes=2)


def test_the_python_interface():
    reported = []

    class Callback(RLlibCallback):
        def on_train_result(self, *, result, **rest):
            reported.append(result["env_steps"])

    algo = small_config().debugging(seed=3).callbacks(Callback).build_algo()
    assert isinstance(algo, Algorithm) and isinstance(algo.get_module(), TorchRLModule)
    assert (algo.config.lambda2, algo.config.gamma, algo.plan.seed) == (0.7, 0.95, 3)
    result = algo.train()
    assert result["num_env_steps_sampled_lifetime"] == 128 and reported == [128]
    assert result["evaluation"]["return_mean"] == algo.evaluate()["return_mean"]
    assert "actor.network.first.bias" in algo.get_weights()["default_policy"]
    assert algo.get_module().forward_inference({"obs": torch.zeros(5, 2, 23)})["actions"].shape == (5, 2, 2)

    restored = Algorithm.from_checkpoint(algo.save_to_path("relative"))
    assert type(restored) is MASACLV and restored.iteration == 1
    assert restored.train()["learners"] == algo.train()["learners"]
    loss = algo.learner_group._learner.compute_loss_for_module(
        module_id="default_policy", batch=algo.rounds.sample.fragments["team"]
    )
    assert loss.isfinite()
    assert not ray.is_initialized()


def test_runs_do_not_depend_on_each_other_or_on_global_random_state():
    first, second, neighbour = (small_config().debugging(seed=seed).build_algo() for seed in (1, 1, 2))
    for _ in range(3):
        for algo in (first, neighbour, second):
            torch.rand(1)
            algo.training_step()
    np.testing.assert_equal(first.get_state(), second.get_state())
    assert not torch.equal(
        first.rounds.sample.fragments["team"].action, neighbour.rounds.sample.fragments["team"].action
    )


def test_the_environment_prepared_for_ray_keeps_it_off_the_network(tmp_path):
    prepared = private_environment(tmp_path)
    assert Path(prepared["HOME"], "ray_bootstrap_config.yaml").read_text().strip() == "{}"
    assert prepared["HOME"] != str(Path.home())
    assert prepared["RAY_USAGE_STATS_ENABLED"] == prepared["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert (prepared["RAY_USAGE_STATS_REPORT_URL"], prepared["MLFLOW_DISABLE_TELEMETRY"]) == ("disabled:", "true")
    assert prepared["RAY_AUTH_MODE"] == "token" and len(prepared["RAY_AUTH_TOKEN"]) >= 32


class TestOnRay:
    @pytest.fixture(autouse=True, scope="class")
    @staticmethod
    def own_ray():
        with patch.dict(os.environ, PYTHONPATH=str(TESTS)):
            os.environ.pop("RAY_ADDRESS", None)
            start_ray(cpus=4)
            yield
            ray.shutdown()

    def test_two_runners_and_two_learners(self):
        resources = {"env_runners": 2, "learners": 2, "overlap": True}
        algo = train("masac_lv", "predator_prey", 300, training=SMALL | ANY_SCALE, resources=resources)
        alone = train("masac_lv", "predator_prey", 300, training=SMALL | ANY_SCALE)
        assert (
            algo.rounds.learners.first("report")["predators"]["updates"]
            == alone.rounds.learners.first("report")["predators"]["updates"]
        )
        assert (
            algo.rounds.sample.fragments["predators"].observation[0, 0, :, 2].unique().numel() == 8
        )  # no shared stream

        first, second = (state["predators"] for state in algo.rounds.learners.each("snapshot"))
        np.testing.assert_equal(first, second)
        assert (first["weights"]["actor.normaliser.observation.moments"][0] == algo.env_steps).all()  # both runners'
        untrained = build("masac_lv", "predator_prey", training=SMALL).get_state()["learner"]["predators"]["weights"]
        assert not np.array_equal(first["weights"]["decoder.first.bias"], untrained["decoder.first.bias"])

        path, ends = algo.save_to_path("checkpoint"), []
        for _ in range(2):
            for _ in range(3):
                algo.training_step()
            ends.append(algo.get_state())
            algo.restore_from_path(path)
        np.testing.assert_equal(*ends)

        alone.restore_from_path(path)  # resources may change
        assert alone.train()["env_steps"] > algo.env_steps

        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        addresses = {
            end.ip
            for process in processes
            for own in process.net_connections()
            for end in (own.laddr, own.raddr)
            if end
        }
        assert addresses and all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in addresses), (
            addresses
        )
        algo.stop()

    def test_a_request_that_can_never_be_met_is_refused(self):
        with pytest.raises(InputError, match=r"needs 999 CPUs.* cannot hold that"):
            build("vdn", "spread", training={"num_envs": 999}, resources={"env_runners": 999})

    def test_weights_reach_every_worker(self):
        algo = small_config().env_runners(num_env_runners=2).learners(num_learners=1).build_algo()
        weights = small_config().debugging(seed=9).build_algo().get_weights()
        algo.set_weights(weights)
        np.testing.assert_equal(algo.get_weights(), weights)
        name = "actor.network.first.bias"
        held = algo.env_runner_group.foreach_env_runner(
            lambda runner: runner.module["default_policy"].get_state()[name]
        )
        np.testing.assert_equal(held, [weights["default_policy"][name]] * 3)
        assert algo.env_runner_group.foreach_env_runner(lambda _: os.nice(0)) == [os.nice(0)] * 3  # Ray would add 15
        algo.stop()

    def test_tuner_with_asha(self, tmp_path):
        """The worst go last, so that there is a rung for them to fall at."""
        config = VDNConfig().environment("toys:Signal", env_config={"actions": 2, "steps": 4}).job(steps=3000)
        config.training(**quick("vdn") | {"lr": tune.grid_search([5e-3, 1e-9])}).evaluation(every=1000, episodes=50)
        asha = ASHAScheduler("env_steps", max_t=3000, grace_period=1200, reduction_factor=2)
        results = fit(VDN, config, tmp_path, scheduler=asha, max_concurrent_trials=1)
        steps = {result.config["lr"]: result.metrics["env_steps"] for result in results}
        assert steps[1e-9] < 2000 < 3000 <= steps[5e-3]
        best = results.get_best_result()
        restored = VDN.from_checkpoint(best.checkpoint.path)
        assert restored.evaluate()["return_mean"] == best.metrics["evaluation"]["return_mean"] > 3.2

    @pytest.mark.slow
    def test_population_based_training(self, tmp_path):
        """The trial that cannot learn ends with the other's weights, and with a learning rate near the other's."""
        config = VDNConfig().environment("toys:Signal", env_config={"actions": 2, "steps": 4}).job(steps=3000)
        config.training(**quick("vdn") | {"lr": tune.grid_search([5e-3, 1e-9])}).evaluation(every=1000, episodes=50)
        mutations = {"lr": tune.loguniform(1e-3, 1e-2), "final_lr": tune.uniform(0.1, 0.5)}  # one of them is unset
        population = PopulationBasedTraining(
            "env_steps", perturbation_interval=2000, hyperparam_mutations=mutations, quantile_fraction=0.5, synch=True
        )
        results = fit(VDN, config, tmp_path, scheduler=population)
        assert all(
            result.config["lr"] >= 1e-3 and result.metrics["evaluation"]["return_mean"] > 3.2 for result in results
        )
        assert len({result.config["lr"] for result in results}) == 2


def fit(algorithm, config, folder, **options):
    tuning = tune.TuneConfig(metric="evaluation/return_mean", mode="max", **options)
    running = tune.RunConfig(storage_path=str(folder), verbose=0)
    results = tune.Tuner(algorithm, param_space=config, tune_config=tuning, run_config=running).fit()
    assert not results.errors
    return results
