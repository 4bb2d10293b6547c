"""The learner on a GPU. These tests are skipped where there is none."""

from unittest.mock import patch

import numpy as np
import pytest
import torch
from support import TESTS, build, train
from test_contract import ANY_SCALE, actions, every_algorithm, quick, task

from rl_service import load_policy
from rl_service.helpers.errors import InputError
from rl_service.training.tape.lowering import LOWERINGS

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
GPU = {"gpus": 1}
MOVING = ANY_SCALE | {"recurrent": True, "final_entropy": 0.1, "optimism": 0.8, "latent_every": 2, "target_every": 2}


def trainer_of(built):
    (trainer,) = built.learner_group._learner.trainers.values()
    return trainer


def learner_state(built):
    return built.get_state()["learner"].popitem()[1]


def short_run(algorithm, kind, resources=GPU, **changes):
    settings = quick(algorithm, num_envs=8, warmup_steps=96, replay_size=160, schedule_steps=500, **MOVING | changes)
    return train(algorithm, steps=320, training=settings, resources=resources, **task(kind))


@every_algorithm
def test_learns_a_small_task(algorithm, kind):
    config = actions(kind) | {"steps": 4}
    trained = train(algorithm, "toys:Signal", 4000, env_config=config, training=quick(algorithm), resources=GPU)
    assert all(weights.is_cuda for weights in trainer_of(trained).method.parameters())
    assert trained.evaluate(episodes=100)["return_mean"] > 0.8 * 4


@every_algorithm
def test_graphs_change_no_answer(algorithm, kind):
    with patch.dict(LOWERINGS, clear=True):  # the actors play on the CPU
        captured = short_run(algorithm, kind)
    assert all(update.tape.kernels for update in trainer_of(captured)._updates.values())
    plain = short_run(algorithm, kind, GPU | {"tapes": False})
    np.testing.assert_equal(learner_state(captured), learner_state(plain))


@every_algorithm
def test_resumes_exactly(algorithm, kind):
    unbroken = short_run(algorithm, kind)
    resumed = type(unbroken).from_checkpoint(unbroken.save_to_path("checkpoint"))
    for _ in range(5):
        unbroken.training_step()
        resumed.training_step()
    np.testing.assert_equal(resumed.get_state(), unbroken.get_state())


@pytest.mark.parametrize("algorithm", ["vdn", "qmix", "mappo"])
def test_a_method_that_draws_no_noise_learns_as_on_the_cpu(algorithm):
    on_gpu, on_cpu = (learner_state(short_run(algorithm, "discrete", own))["weights"] for own in (GPU, {}))
    for name, weights in on_cpu.items():
        assert np.linalg.norm(on_gpu[name] - weights) <= 1e-2 * np.linalg.norm(weights), name


def test_a_checkpoint_moves_to_the_cpu():
    on_gpu, on_cpu = short_run("masac_lv", "continuous"), short_run("masac_lv", "continuous", {})
    on_cpu.restore_from_path(path := on_gpu.save_to_path("checkpoint"))
    np.testing.assert_equal(on_cpu.get_state(), on_gpu.get_state())
    assert not any(weights.is_cuda for actor in load_policy(path).actors.values() for weights in actor.parameters())


def test_whole_episodes_are_drawn_from_replay_on_the_gpu():
    assert learner_state(short_run("qmix", "discrete", whole_episodes=True))["updates"] > 3


@pytest.mark.parametrize("resources", [{"learners": 1, "env_runners": 2, "gpus": 1}, {"learners": 2, "gpus": 0.5}])
def test_remote_learners_learn_and_agree(resources, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(TESTS), prepend=":")  # the workers import the toy task
    config = actions("discrete") | {"steps": 4}
    trained = train("mrrc", "toys:Signal", 4000, env_config=config, training=quick("mrrc"), resources=resources)
    try:
        trained.restore_from_path(trained.save_to_path("checkpoint"))
        trained.training_step()
        weights = trained.rounds.learners.each("actor_weights")
        np.testing.assert_equal(weights[0], weights[-1])
        assert trained.evaluate(episodes=100)["return_mean"] > 0.8 * 4
    finally:
        trained.stop()


def test_replay_beyond_the_learners_share_of_the_gpu_is_refused():
    with pytest.raises(InputError, match="share of its GPU"):
        build("qmix", **task("discrete"), training={"replay_size": 1_000_000}, resources={"gpus": 1e-4})


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [("masac_lv", "ChoiceAndAmount"), ("mappo", "ChoiceAndAmount"), ("mrrc", "Panel"), ("mrrc", "Alternating")],
)
def test_other_shapes_learn_the_same_from_graphs(algorithm, env):
    job = {"training": quick(algorithm, num_envs=8, warmup_steps=96)}
    with patch.dict(LOWERINGS, clear=True):
        captured, plain = (
            train(algorithm, f"shapes:{env}", 320, resources=GPU | {"tapes": tapes, "env_processes": 1}, **job)
            for tapes in (True, False)
        )
    assert all(update.tape.kernels for update in trainer_of(captured)._updates.values())
    np.testing.assert_equal(captured.get_weights(), plain.get_weights())
