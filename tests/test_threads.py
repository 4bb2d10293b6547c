"""A run with several threads shares each batch among them."""

from unittest.mock import patch

import numpy as np
import pytest
from support import train
from test_contract import ANY_SCALE, quick, task

from rl_service.training.tape import scheduling
from rl_service.training.tape.instructions import program
from rl_service.training.tape.lanes import use_threads

CASES = [("masac_lv", "continuous"), ("mrrc", "discrete"), ("irat", "discrete")]


@pytest.fixture(autouse=True)
def one_thread_afterwards():
    yield
    use_threads(1)


def short_run(algorithm, kind, threads=2, **changes):
    settings = quick(algorithm, num_envs=8, warmup_steps=96, recurrent=True, **ANY_SCALE | changes)
    return train(algorithm, steps=256, training=settings, resources={"threads": threads}, **task(kind))


@pytest.mark.parametrize(("algorithm", "kind"), CASES)
def test_lanes_leave_the_same_bits_in_any_order(algorithm, kind):
    """So neither can be reading or writing the other's memory."""
    lane_counts = set()

    def last_first(*lanes):
        lane_counts.add(len(lanes))
        kernels = [program(lane) for lane in reversed(lanes)]
        return lambda: [kernel() for kernel in kernels]

    side_by_side = short_run(algorithm, kind).get_state()["learner"]
    with patch.object(scheduling, "program", last_first):
        np.testing.assert_equal(short_run(algorithm, kind).get_state()["learner"], side_by_side)
    assert lane_counts == {1, 2}


def test_two_lanes_take_the_step_that_one_would():
    """On full rows of a task that has no noise in its loss, the mean of two means is the mean."""
    job = {"env_config": {"episode_limit": 500}, "training": quick("vdn", num_envs=8, warmup_steps=96, batch_size=8)}
    one, two = (train("vdn", "spread", 256, resources={"threads": count}, **job) for count in (1, 2))
    (first,), (second,) = (each.get_state()["learner"].values() for each in (one, two))
    assert first["updates"] > 3
    for name, weights in first["weights"].items():
        np.testing.assert_allclose(second["weights"][name], weights, atol=1e-4)


def test_it_resumes_exactly():
    unbroken = short_run("mrrc", "discrete")
    resumed = type(unbroken).from_checkpoint(unbroken.save_to_path("checkpoint"))
    for _ in range(3):
        unbroken.training_step()
        resumed.training_step()
    np.testing.assert_equal(resumed.get_state(), unbroken.get_state())


def test_a_batch_may_be_smaller_than_the_threads():
    assert short_run("qmix", "discrete", 3, batch_size=2).get_state()["learner"].popitem()[1]["updates"] > 3
