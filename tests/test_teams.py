"""Teams with their own algorithm, a saved policy or a script."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import build, cli, refusal, train

from rl_service import InputError, load_policy
from rl_service.training.weights import checksum, named_arrays

SMALL = {"num_envs": 8, "batch_size": 8, "warmup_steps": 50}
SHORT = {"env": "predator_prey", "env_config": {"episode_limit": 10}}
ISAC_PREY = {"prey": {"algorithm": "isac", "training": {"batch_size": 8, "warmup_steps": 50}}}


def test_prey_learns_alongside_and_then_plays_frozen():
    untrained = build("masac_lv", **SHORT, training=SMALL, teams=ISAC_PREY).team_policy().actors
    together = train("masac_lv", steps=400, **SHORT, training=SMALL, teams=ISAC_PREY)
    saved = load_policy(together.save_to_path("together")).actors
    for team in ("predators", "prey"):
        assert checksum(named_arrays({team: saved[team]})) != checksum(named_arrays({team: untrained[team]}))
    fragments = together.rounds.sample.fragments
    assert set(fragments["prey"].team_reward.unique().tolist()) <= {0, -10, -20, -30}
    assert fragments["predators"].now.team_reward.unique().numel() > 10
    assert {"return_mean", "prey/return_mean"} <= together.evaluate().keys()

    resumed = type(together).from_checkpoint("together")
    for own in (together, resumed) * 3:
        own.training_step()
    np.testing.assert_equal(resumed.get_state(), together.get_state())

    against = train("masac", steps=400, **SHORT, training=SMALL, teams={"prey": {"policy": "together"}})
    assert list(against.rounds.sample.fragments) == ["predators"]
    frozen = load_policy(against.save_to_path("against")).actors["prey"]
    assert checksum(named_arrays({"prey": frozen})) == checksum(named_arrays({"prey": saved["prey"]}))

    together.save_to_path("together")
    with pytest.raises(InputError, match="frozen team's saved policy has changed"):
        type(against).from_checkpoint("against")


def test_isac_prey_learns_to_escape_scripted_predators():
    teams = {"predators": {"script": "scripts:chase_ahead"}, "prey": {}}
    job = {
        "env": "predator_prey",
        "env_config": {"episode_limit": 30, "prey_gain": 12, "prey_speed": 3},
        "teams": teams,
    }
    settings = {"steps_per_update": 32, "batch_size": 128, "twin_critics": False}
    before = build("isac", **job).evaluate()["return_mean"]
    assert train("isac", steps=25_000, training=settings, **job).evaluate(episodes=200)["return_mean"] > before / 2


def test_a_team_can_be_split_between_an_on_policy_and_an_off_policy_learner():
    settings = {"num_envs": 32, "rollout_length": 8, "actor_lr": 5e-3, "epochs": 4}
    teams = {"first": {"agents": "agent_0"}, "second": {"agents": ["agent_1"], "algorithm": "vdn"}}
    teams["second"]["training"] = {"warmup_steps": 100, "steps_per_update": 32, "batch_size": 32, "lr": 5e-3}
    trained = train("ippo", "toys:Signal", 3000, env_config={"actions": 2}, training=settings, teams=teams)
    assert trained.evaluate()["return_mean"] == 1
    assert trained.get_module("second").method.settings.num_envs == 32


def test_a_run_with_teams_is_evaluated_as_it_was_trained():
    job = ("algorithm=masac", "env=predator_prey", "teams.prey.script=random", "steps=100", "evaluation.episodes=4")
    assert cli("train", *job, "--out", "run").status == 0
    assert (
        json.loads(cli("evaluate", "run", "--json").out)
        == json.loads(Path("run/result.json").read_text())["evaluation"]
    )


@pytest.mark.parametrize(
    ("teams", "message"),
    [
        ("{wolves: {algorithm: isac}}", "teams.wolves: list its agents, or name one of the environment's: predators"),
        ("{a: {agents: [predator_9]}}", "there is no agent 'predator_9'"),
        ("{a: {agents: 'predator_*'}, b: {agents: predator_0}}", "agent 'predator_0' is in both a and b"),
        ("{prey: {agents: [prey_0, predator_0]}}", "are paid different team rewards"),
        ("{prey: {algorithm: isac, script: random}}", "only one of algorithm"),
        ("{prey: {algorithm: qmix}}", "agent 'prey_0' has continuous ones"),
        ("{prey: {policy: nowhere}}", "no saved policy at nowhere"),
        ("{prey: {script: 'scripts:missing'}}", "teams.prey.script: cannot import"),
        ("{prey: {training: {gama: 1}}}", "unknown key 'teams.prey.training.gama'"),
        ("{prey: {training: {num_envs: 3}}}", "all teams play in the same rounds"),
        ("{predators: {script: random}}", "no team is left to learn"),
    ],
)
def test_bad_teams_are_refused(teams, message):
    assert message in refusal("train", "algorithm=masac", "env=predator_prey", f"teams={teams}")
