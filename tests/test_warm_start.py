"""`init_from`: what is loaded, what is refused, and what a warm start gains."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support import build, refusal, succeeds, train
from sweeping import sweep_here
from tiny import EVERY_FIT, small, small_overrides, untrained_run

from rl_service import InputError, load_policy
from rl_service.jobs.resolve import make_plan
from rl_service.saved.weights import read_weights, write_weights
from rl_service.training.weights import to_tensors

VDN = ("algorithm=vdn", "env=spread", "evaluation.episodes=2", *small_overrides("vdn"))


def spread(continuous=False, agents=3):
    return {"env": "spread", "env_config": {"continuous": continuous, "agents": agents}}


def saved(algorithm, path="source", continuous=False, agents=3, **settings):
    training = small(algorithm, normalise_observations=True, **settings)
    return Path(train(algorithm, steps=32, training=training, **spread(continuous, agents)).save_to_path(path))


def started(algorithm, source, **job):
    plan = make_plan({"algorithm": algorithm, "init_from": source, "seed": 5} | job)
    plan.start.check()
    method = plan.scored.build(5)
    method.start_from(to_tensors(plan.start.weights["team"]))
    return method, plan.start.origin["teams"]["team"]


def greedy(actor):
    spec, rng = actor.spec, torch.Generator().manual_seed(0)
    observation = torch.randn(spec.size, 50, spec.observation_size, generator=rng)
    with torch.no_grad():
        return actor(observation, torch.ones(spec.size, 50, spec.action_size, dtype=bool), actor.initial_carry(50))[0]


def account(run):
    return json.loads(Path(run, "result.json").read_text())["init_from"]


@pytest.mark.parametrize(("algorithm", "continuous"), EVERY_FIT)
def test_each_algorithm_starts_as_its_source_ended(algorithm, continuous):
    source = saved(algorithm, continuous=continuous)
    method, loaded = started(algorithm, source, **spread(continuous))
    assert loaded["loaded"] == ["actor"]
    assert greedy(method.actor).equal(greedy(load_policy(source).actors["team"]))
    for target, followed in method._followers:
        assert all(map(torch.equal, target.parameters(), followed.parameters(), strict=True))


@pytest.mark.parametrize(
    ("first", "then"),
    [("qmix", "mappo"), ("mappo", "mrrc"), ("mrrc", "pqn"), ("happo", "vdn"), ("ippo", "happo"), ("masac", "maac")],
)
def test_another_algorithm_makes_the_same_greedy_choices(first, then):
    source = saved(first, recurrent=first == "qmix")
    method, _ = started(then, source, **spread())
    assert greedy(method.actor).equal(greedy(load_policy(source).actors["team"]))


def test_a_new_latent_changes_no_action_and_is_reported():
    source = saved("masac", continuous=True)
    method, loaded = started("masac_lv", source, **spread(True))
    assert greedy(method.actor).equal(greedy(load_policy(source).actors["team"]))
    assert {"actor.posterior", "actor.network.first.weight_1"} <= {*loaded["not_loaded"]}
    method, _ = started("maddpg", source, **spread(True))
    assert greedy(method.actor) == pytest.approx(greedy(load_policy(source).actors["team"]), abs=1e-6)


def test_a_larger_team_gets_the_actor_and_the_critics_that_fit():
    job = ["algorithm=mrrc", "env=smax", "steps=32", "evaluation.episodes=1", *small_overrides("mrrc")]
    succeeds("train", *job, "env_config.map=3m", "--out", "few")
    said = succeeds("train", *job, "env_config.map=5m_vs_6m", "init_from=few", "--out", "many")
    assert "Loaded: actor, critic.utilities, individual_critic. Not loaded, so new: critic.mixer." in said
    assert (account("many")["path"], account("many")["env_steps"]) == (str(Path("few").absolute()), 32)
    critics = read_weights(Path("few/critics.safetensors"))[1]["team"]
    method, _ = started("mrrc", "few", env="smax", env_config={"map": "8m"}, training=small("mrrc"))
    name = "critic.utilities.encoder.weights.0"
    assert np.array_equal(method.state_dict()[f"target_{name}"], critics[name])


def test_agents_that_join_get_their_neighbours_weights():
    train("mappo", "toys:Streak", 64, training=small("mappo")).save_to_path("two")
    method, _ = started("mappo", "two", env="toys:Streak", env_config={"agents": 3})
    old, new = load_policy("two").actors["team"].state_dict(), method.actor.state_dict()
    for name in ("network.body.network.body.first.weight_0", "normaliser.observation.gain"):
        assert new[name].equal(old[name][[0, 1, 0]])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["init_from=nowhere"], "there is no run, sweep or policy file at"),
        (["init_from=junk.safetensors"], "is damaged"),
        (["init_from=run", "env_config.agents=4"], "it observed 18 values, and here there are 24"),
        (["init_from=run", "env_config.continuous=true"], "its actions were discrete"),
        (["init_from=run", "training.actor_width=32"], "trained with training.actor_width=64; set that"),
        (["init_from=run", "training.layer_norm=true"], "trained with training.layer_norm=False"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_and_leaves_nothing(changes, message):
    untrained_run("mappo", "spread")
    Path("junk.safetensors").write_text("junk")
    assert message in refusal("train", "algorithm=mappo", "env=spread", *changes, "--out", "warm")
    assert not Path("warm").exists()


@pytest.mark.parametrize("given", ["run", "run/policy.safetensors"])
def test_nothing_that_a_source_names_is_imported(given, monkeypatch):
    path = untrained_run("mappo", "spread") / "policy.safetensors"
    header, weights = read_weights(path)
    header["teams"]["team"] |= {"home": "planted"}
    header["teams"]["team"]["settings"]["encoder"] = "planted:Encoder"
    write_weights(path, weights, about=header["about"] | {"env": "planted:make"}, teams=header["teams"])
    Path("planted.py").write_text("")
    monkeypatch.syspath_prepend(".")
    assert "training.encoder=planted:Encoder" in refusal("train", "algorithm=mappo", "env=spread", f"init_from={given}")
    assert "planted" not in sys.modules


def test_a_run_resumes_alike_after_its_source_is_gone():
    succeeds("train", *VDN, "steps=32", "training.depth=1", "--out", "source")
    job = ["train", *VDN, "init_from=source", "training.schedule_steps=96"]
    succeeds(*job, "steps=96", "--out", "whole")
    succeeds(*job, "steps=48", "--out", "broken")
    algorithm = build("vdn", "spread", init_from=Path("source"), training=small("vdn"))
    checkpoint = algorithm.save_to_path("checkpoint")
    shutil.rmtree("source")
    succeeds(*job, "steps=96", "--out", "broken")
    whole, broken = (read_weights(Path(run, "policy.safetensors"))[0] for run in ("whole", "broken"))
    assert whole["checksum"] == broken["checksum"] and account("whole") == account("broken")
    assert type(algorithm).from_checkpoint(checkpoint).team_policy().about["init_from"] == account("whole")
    with pytest.raises(InputError, match="there is no run"):
        build("vdn", "spread", init_from="source")


def test_each_seed_of_a_stage_starts_from_the_same_seed_and_setting_of_the_last():
    stage = [*VDN[1:], "steps=16", "seeds=[3, 4]", "grid.algorithm=[vdn, qmix]"]
    assert sweep_here(*stage, "training.depth=1", "--out", "easy")[0].status == 0
    assert sweep_here(*stage, "init_from=easy", "--out", "hard")[0].status == 0
    for trial in ("vdn/seed-3", "vdn/seed-4", "qmix/seed-3", "qmix/seed-4"):
        assert account(f"hard/trials/{trial}")["path"].endswith(f"easy/trials/{trial}")
    assert "has no run with seed 0; its seeds are [3, 4]" in refusal("sweep", *VDN, "init_from=easy")
    assert "is a sweep; name one of its runs" in refusal("evaluate", "easy")
    assert "equally like this job" in refusal("train", "algorithm=pqn", "env=spread", "seed=3", "init_from=easy")


@pytest.mark.parametrize("algorithm", ["mappo", "qmix", "mrrc"])
def test_a_warm_start_keeps_what_pays_only_after_a_long_streak(algorithm):
    train(algorithm, "toys:Streak", 8000).save_to_path("easy")
    hard = {"env_config": {"streak": 16}}
    warm = train(algorithm, "toys:Streak", 8000, init_from="easy", **hard)
    assert warm.evaluate()["return_mean"] == 1
