"""Whatever stock RLlib offers either works as it says, or is refused by name."""

import logging
from unittest.mock import patch

import numpy as np
import pytest
import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from support import succeeds
from test_rllib import small_config

from rl_service import MASACLV, InputError, MRRCConfig
from rl_service.jobs import resolve
from rl_service.rllib.refusals import HOOKS

STOCK = sorted(vars(AlgorithmConfig()).keys() - {"algo_class", "_is_frozen"})
EFFECTS = {  # a value, and where it shows in the built algorithm
    "env": ("predator_prey", lambda algo: algo.plan.stage.task),
    "env_config": ({"episode_limit": 7}, lambda algo: {"episode_limit": algo.plan.stage.spec.episode_limit}),
    "seed": (4, lambda algo: algo.plan.seed),
    "gamma": (0.5, lambda algo: algo.get_module().method.settings.gamma),
    "grad_clip": (0.5, lambda algo: algo.learner_group._learner.trainers["team"].optimisers[0].grad_clip),
    "evaluation_duration": (3, lambda algo: algo.evaluate()["episodes"]),
    "log_level": ("ERROR", lambda algo: logging.getLevelName(logging.getLogger("ray.rllib").level)),
    "log_sys_usage": (True, lambda algo: algo._monitor.is_alive()),
}
RESOURCES = {"num_env_runners": "env_runners", "num_learners": "learners", "num_gpus_per_learner": "gpus"}
TESTED_BELOW = {"_validate_config", "callbacks_class", *(f"callbacks_{hook}" for hook in HOOKS)}


def test_every_stock_setting_has_its_effect_or_is_refused():
    for name in STOCK:
        config = small_config()
        if name in EFFECTS:
            value, shown = EFFECTS[name]
            setattr(config, name, value)
            algo = config.build_algo()
            assert shown(algo) == value
            algo.stop()
        elif name in RESOURCES:  # test_rllib.py and test_cuda.py run them
            setattr(config, name, 1)
            assert config.to_job()["resources"][RESOURCES[name]] == 1
        elif name not in TESTED_BELOW:
            setattr(config, name, {"changed": None})
            with pytest.raises(InputError, match=f"^{name.lstrip('_')} has no effect on this algorithm; "):
                config.build_algo()


@pytest.mark.parametrize(
    ("configure", "message"),
    [
        (lambda config: config.training(lamda2=1), "unknown key 'training.lamda2'"),
        (lambda config: config.update_from_dict({"gama": 1}), "did you mean 'gamma'"),
        (lambda config: config.training(gamma=2), "training.gamma: should be less than"),
        (lambda config: config.training(train_batch_size=32), "set training.batch_size"),
        (lambda config: config.update_from_dict({"lr": 0.001}), "lr has no effect on this algorithm; set training"),
        (lambda config: config.env_runners(num_envs_per_env_runner=1), "set training.num_envs"),  # RLlib's default
        (lambda config: config.env_runners(env_to_module_connector=print), "training.normalise_observations"),
        (lambda config: config.env_runners(observation_filter="MeanStdFilter"), "training.normalise_observations"),
        (lambda config: config.environment(clip_rewards=True), "training.standardise_rewards"),
        (lambda config: config.multi_agent(policy_mapping_fn=lambda *_, **__: "a"), "set teams"),
        (lambda config: config.rl_module(model_config={"fcnet_hiddens": [8]}), "training.actor_width"),
        (lambda config: config.evaluation(custom_evaluation_function=print), "on_evaluate_end"),
        (lambda config: config.callbacks(type("C", (RLlibCallback,), {"on_episode_end": print})), "on_episode_end has"),
    ],
)
def test_refusals_name_our_equivalent(configure, message):
    with pytest.raises(InputError, match=message):
        configure(MRRCConfig().environment("spread")).build_algo()


def test_what_describes_this_library_is_accepted_and_a_config_survives_a_dictionary():
    config = small_config().framework("torch").resources(num_gpus=0)
    config.api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
    built = config.build_algo()
    assert MASACLV(config.to_dict()).plan.record == MASACLV(built.config.to_dict()).plan.record == built.plan.record
    assert built.config.copy(copy_frozen=False).training(gamma=0.5).build_algo().plan.scored.settings.gamma == 0.5
    assert small_config().training(shaping=-1).build_algo().plan.scored.settings.shaping == -1
    assert config.environment(clip_rewards=True).experimental(_validate_config=False).build_algo()


def test_every_stock_method_is_ours_or_known_to_work_or_refused():
    algo = small_config().build_algo()
    calls = {
        "get_module": (), "get_weights": (), "get_config": (), "get_metadata": (), "get_auto_filled_metrics": (),
        "get_current_ip_pid": (), "is_actor": (), "get_checkpointable_components": (), "train": (),
        "train_buffered": (0,), "log_result": ({},), "save_checkpoint": ("a",), "save": ("b",), "restore": ("b",),
        "resource_help": (algo.config,), "restore_env_runners": (algo.env_runner_group,), "reset_config": ({},),
        "get_default_policy_class": (algo.config,), "merge_algorithm_configs": ({}, {}), "validate_env": (None, None),
    }  # fmt: skip
    left = {"stop", "reset", "workers", "evaluation_workers", "restore_workers"}  # RLlib refuses the last three itself
    inherited = {name for name in dir(Algorithm) if name[0] != "_" and callable(getattr(Algorithm, name))}
    inherited -= {name for kind in MASACLV.__mro__[:2] for name in vars(kind)}
    assert inherited - left == calls.keys()
    with patch.object(ray.util, "get_node_ip_address", lambda: "127.0.0.1"):
        for name, arguments in calls.items():
            getattr(algo, name)(*arguments)
    for call, message in (
        (lambda: algo.add_module("new", None), "add_module has no effect.*teams"),
        (lambda: algo.compute_single_action(None), "team_policy"),
        (lambda: algo.export_model("onnx"), "rl-service export"),
        (lambda: algo.restore_from_path("a", component="learner_group"), "component has no effect.*set_weights"),
        (lambda: algo.get_state("learner_group"), "components has no effect"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert not ray.is_initialized()


def test_weights_go_in_and_out():
    trained, fresh = (small_config().debugging(seed=1).build_algo() for _ in range(2))
    before = fresh.get_weights()
    for _ in range(3):
        trained.train()
    assert trained.evaluate() != fresh.evaluate()
    fresh.train()  # so that its tapes exist
    fresh.set_weights(trained.get_weights(["default_policy"]))
    fresh.env_runner_group.sync_weights()
    np.testing.assert_equal(fresh.get_weights(), trained.get_weights())
    assert trained.evaluate() == fresh.evaluate() and not ray.is_initialized()

    name = "actor.network.first.bias"
    fresh.set_weights({"default_policy": {name: before["default_policy"][name]}})
    np.testing.assert_equal(
        fresh.get_module().actor.network.first.bias.detach().numpy(), before["default_policy"][name]
    )
    assert trained.evaluate() != fresh.evaluate()
    for weights, message in (({"team": {}}, "no weights 'team'"), ({"default_policy": {name: np.zeros(1)}}, "shape")):
        with pytest.raises(InputError, match=message):
            fresh.set_weights(weights)


def test_callbacks_fire_as_classes_and_as_functions():
    heard = []

    def hook(name):
        def method(*_, algorithm, metrics_logger=None, evaluation_metrics=None, **rest):
            heard.append(name)
            if evaluation_metrics:
                evaluation_metrics["mine"] = 1
                metrics_logger.log_value("logged", 2)

        return method

    hooks = {name: hook(name) for name in HOOKS}
    algo = small_config().callbacks(type("Mine", (RLlibCallback,), hooks), **hooks).build_algo()
    result = algo.train()
    algo.restore(algo.save("checkpoint"))
    order = ["on_algorithm_init", "on_evaluate_start", "on_evaluate_end", "on_train_result", "on_checkpoint_loaded"]
    assert heard == [name for name in order for _ in range(2)]
    assert (result["evaluation"]["mine"], result["logged"]) == (1, 2)
    assert MASACLV.from_checkpoint("checkpoint").train()["evaluation"]["mine"] == 1


@pytest.mark.parametrize(("change", "message"), [({"num_envs": 4}, "num_envs is 4"), ({"actor_width": 8}, "differ in")])
def test_a_checkpoint_takes_new_rates_but_not_new_shapes(change, message):
    path = small_config().build_algo().save_to_path("checkpoint")
    small_config().training(actor_lr=0.1).build_algo().restore_from_path(path)
    with pytest.raises(InputError, match=message):
        small_config().training(**change).build_algo().restore_from_path(path)


def test_a_command_resolves_its_job_once():
    with patch.object(resolve, "set_stage", wraps=resolve.set_stage) as planning:
        succeeds("train", "algorithm=vdn", "env=matrix_game", "steps=500", "--out", "run")
    assert planning.call_count == 1
