"""`training.precision`. Where the processor lacks bfloat16, torch emulates it for these tests."""

import numpy as np
import pytest
import torch
from support import train
from test_contract import actions, quick

from rl_service.helpers.errors import InputError
from rl_service.jobs.identity import continued_job
from rl_service.jobs.resolve import make_plan
from rl_service.training import precision


@pytest.fixture
def processor(monkeypatch):
    return lambda has_it: monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": has_it})


def job(**training):
    return {"algorithm": "qmix", "env": "spread", "training": training}


@pytest.mark.parametrize(
    ("has_it", "training", "chosen"),
    [
        (True, {}, "float32"),
        (True, {"actor_width": 256}, "bfloat16"),
        (True, {"actor_width": 256, "precision": "float32"}, "float32"),
        (False, {"actor_width": 256}, "float32"),
        (False, {"precision": "bfloat16"}, "bfloat16"),
    ],
)
def test_the_job_records_what_auto_chose(processor, has_it, training, chosen):
    processor(has_it)
    assert make_plan(job(**training)).record["training"]["precision"] == chosen


def test_a_run_goes_on_with_its_own_precision_on_another_processor(processor):
    processor(True)
    stored = make_plan(asked := job(actor_width=256, precision="auto")).record
    processor(False)
    assert continued_job(stored, ["training.precision"], asked, make_plan(asked).record, "it") == stored
    with pytest.raises(InputError, match=r"training\.precision is 'float32'"):
        continued_job(stored, [], other := job(actor_width=256, precision="float32"), make_plan(other).record, "it")


def test_only_large_products_are_rounded():
    left, right = torch.randn(2, 160, 160), torch.randn(2, 160, 200)
    with precision.Bfloat16Products():
        large, narrow = left.bmm(right), left[:, :5].bmm(right)
    assert narrow.equal(left[:, :5].bmm(right)) and large.dtype == torch.float32
    assert 1e-4 < (large - left.bmm(right)).norm() / large.norm() < 1e-2


def test_it_learns_and_resumes_on_a_processor_without_it(processor, monkeypatch):
    def run(steps, kind):
        config, settings = actions("discrete") | {"steps": 4}, quick("qmix", precision=kind)
        return train("qmix", "toys:Signal", steps, env_config=config, training=settings)

    processor(True)
    monkeypatch.setattr(precision, "LARGE", 16)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(run(600, "bfloat16").get_weights(), run(600, "float32").get_weights())
    trained = run(4000, "bfloat16")
    processor(False)
    resumed = type(trained).from_checkpoint(trained.save_to_path("checkpoint"))
    resumed.training_step()
    assert resumed.evaluate(episodes=100)["return_mean"] > 0.8 * 4
