"""What an earlier release stored still opens, acts as it did, and trains on.

stored/format_1.tar.xz was written by commit 405b547 on Python 3.11: four runs, a sweep, a search, and an RLlib
checkpoint. Its made.json has their commands, and the actions that the policies took then.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from ray.rllib.algorithms.algorithm import Algorithm
from support import TESTS, cli
from sweeping import sweep_here

from rl_service import load_policy
from rl_service.envs import TASKS
from rl_service.helpers.files import FORMAT
from rl_service.jobs.files import flattened, read_job
from rl_service.jobs.resolve import make_plan
from rl_service.training.weights import checksum, named_arrays

every_run = pytest.mark.parametrize("run", ["masac_lv", "mrrc", "qmix", "mappo"])


@pytest.fixture
def made():
    shutil.unpack_archive(TESTS / "stored/format_1.tar.xz")
    shutil.copy(TESTS / "user_envs.py", ".")  # for Ray's workers
    return json.loads(Path("made.json").read_text())


def succeeds(*arguments):
    status, out, err = cli(*arguments)
    assert status == 0, err
    return out


def result_of(run):
    return json.loads(Path(run, "result.json").read_text())


@every_run
def test_a_policy_and_its_export_take_the_same_actions(run, made):
    policy, rng = load_policy(run), np.random.default_rng(0)
    (actor,) = policy.actors.values()
    succeeds("export", run, "--out", "policy.onnx")
    session = onnxruntime.InferenceSession("policy.onnx")
    feed = {given.name: np.zeros((1, *given.shape[1:]), np.float32) for given in session.get_inputs()}
    feed["action_mask"] = np.ones_like(feed["action_mask"], bool)
    for step, expected in enumerate(made["actions"][run]):
        seen = {agent: rng.normal(size=own.observation_size) for agent, own in actor.spec.codecs.items()}
        np.testing.assert_allclose(list(policy.act(seen).values()), expected, atol=1e-5)
        if not step:
            feed["observation"][0] = list(seen.values())
            np.testing.assert_allclose(session.run(["action"], feed)[0][0], expected, atol=1e-4)


@every_run
def test_a_run_scores_as_it_did(run, made):
    stored, again = result_of(run)["evaluation"], json.loads(succeeds("evaluate", run, "--json"))
    for name, value in stored.items():
        assert again[name] == (value and pytest.approx(value, rel=1e-4))


@every_run
def test_a_run_is_a_warm_start(run, made):
    old = read_job(Path(run, "job.yaml"))
    start = make_plan({key: old[key] for key in ("algorithm", "env", "env_config")} | {"init_from": run}).start
    ((team, actor),) = load_policy(run).actors.items()
    for name, values in actor.state_dict().items():
        assert np.array_equal(start.weights[team][f"actor.{name}"], values)


@every_run
def test_a_run_extends_with_its_own_settings(run, made):
    before, rows = flattened(read_job(Path(run, "job.yaml"))), Path(run, "metrics.csv").read_text().count("\n")
    command = [word for word in made["commands"][run] if word != "steps=64"]
    succeeds("train", *command, "steps=128", "--out", run)
    after = flattened(read_job(Path(run, "job.yaml")))
    assert (before | {"steps": 128}).items() <= after.items()
    assert not any(after[f"training.{key}"] for key in ("normalise_observations", "stagger", "layer_norm"))
    assert after["team_mean_over"] == ("possible" if after["env"] in TASKS else "present")
    assert json.loads(Path(run, "run.json").read_text())["format"] == FORMAT
    assert result_of(run)["env_steps"] >= 128 and Path(run, "metrics.csv").read_text().count("\n") > rows


def test_an_rllib_checkpoint_trains_on(made):
    restored = Algorithm.from_checkpoint(str(Path("saved").resolve()))
    assert checksum(named_arrays(restored.team_policy().actors)) == checksum(named_arrays(load_policy("saved").actors))
    before = restored.env_steps
    assert before >= 64 and restored.train()["env_steps"] > before


def test_a_sweep_gains_a_seed_and_a_search_a_setting(made):
    assert sweep_here(*made["commands"]["sweep"], "seeds=2", "--out", "sweep", report=True)[0].status == 0
    header, *settings = Path("sweep/summary.csv").read_text().splitlines()
    assert (
        len(settings) == 1
        and dict(zip(header.split(","), settings[0].split(","), strict=True))["finished_seeds"] == "2"
    )

    space = "search.space.training.lr={uniform: [0.001, 0.01]}"
    assert sweep_here(*made["commands"]["sweep"], "seeds=1", "search.trials=2", space, "--out", "search")[0].status == 0
    first, second = (flattened(read_job(path)) for path in sorted(Path("search/search").rglob("job.yaml")))
    assert {key for key in first if first[key] != second[key]} == {"training.lr"}
