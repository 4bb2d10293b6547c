"""Users' own environments, through the adapter and through every algorithm."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import user_envs
from support import build, cli, refusal, train
from tiny import DISCRETE, EVERY_FIT, small, small_overrides

from rl_service import InputError, TrainingError, load_policy
from rl_service.contract.specs import TeamReward
from rl_service.envs import EnvMaker
from rl_service.envs.outside import guard
from rl_service.envs.outside.sides import random_play
from rl_service.jobs.resolve import make_plan
from rl_service.training.rollout import Rollout

ONE_TEAM = {"team": {"agents": ["*"]}}  # saves the random play that looks for opponents


def briefly(algorithm, env, **config):
    """A few updates, which must leave every weight finite."""
    built = train(algorithm, f"user_envs:{env}", 32, env_config=config, training=small(algorithm), teams=ONE_TEAM)
    report = built.rounds.learners.first("report")
    assert "loss" in str(report)
    assert "nan" not in str(report) and all(p.isfinite().all() for p in built.env_runner.actors["team"].parameters())
    return built


def play(policy, env):
    policy.reset()
    observations, infos = env.reset(seed=0)
    while env.agents:
        actions = policy.act({agent: observations[agent] for agent in env.agents}, infos)
        observations, *_, infos = env.step(actions)
    return actions


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize(("algorithm", "continuous"), EVERY_FIT)
def test_unequal_and_unusual_spaces_train(algorithm, continuous):
    built = briefly(algorithm, "Unequal", continuous=continuous)  # the environment checks every action
    assert built.evaluate()["return_mean"] == 3
    built.team_policy().save(Path("policy"))
    assert set(play(load_policy("policy"), user_envs.Unequal(continuous))) == {"a", "b", "c"}


@pytest.mark.parametrize("algorithm", DISCRETE)
def test_masks_are_obeyed(algorithm):
    where = ("info", "observation")[DISCRETE.index(algorithm) % 2]
    built = briefly(algorithm, "Masked", where=where)
    assert -24 <= built.evaluate()["return_mean"] <= -15
    assert play(built.team_policy(), user_envs.Masked(where=where))["idle"] == 0


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize(("algorithm", "continuous"), EVERY_FIT)
def test_agents_that_come_and_go(algorithm, continuous):
    built = briefly(algorithm, "Shifts", continuous=continuous)
    evaluation = built.evaluate()
    assert (evaluation["return_mean"], evaluation["episode_length"]) == (user_envs.Shifts.RETURN, 5)


def test_rows_of_agents_that_come_and_go():
    env = EnvMaker(user_envs.Shifts, team_reward=TeamReward("sum"))(1, 0)
    rows = [[values[0].copy() for values in out] for out in random_play(env, 6, np.inf)]
    observation, mask, alive, _, individual, team, terminated, truncated, *_ = map(np.array, zip(*rows, strict=True))
    assert alive.astype(int).tolist() == [[1, 1, 0], [1, 1, 0], [0, 1, 0], [0, 1, 1], [0, 1, 1], [0, 1, 1], [1, 1, 0]]
    assert (individual[2].tolist(), team[:, 0].tolist()) == ([1, 2, 0], [0, 3, 3, 6, 6, 6, 0])
    assert not terminated.any() and np.flatnonzero(truncated).tolist() == [5]
    assert not observation[~alive].any() and (mask[~alive].sum(-1) == 1).all() and observation[5, 1, 0] > 1


@pytest.mark.parametrize(("algorithm", "continuous"), EVERY_FIT)
def test_an_absent_agents_policy_gets_no_gradient(algorithm, continuous):
    def never_joins():
        return user_envs.Toy(continuous, present=lambda: ["a"])

    settings = small(algorithm, share_weights=False)
    plan = make_plan({"algorithm": algorithm, "env": never_joins, "training": settings, "teams": ONE_TEAM})
    method, stage = plan.learning["team"].build(0), plan.stage
    rollout = Rollout(stage, {"team": method.actor}, ["team"], 2, np.random.SeedSequence(0))
    batch = rollout.sample(8).fragments["team"]
    if hasattr(method.settings, "epochs"):
        with torch.no_grad():
            batch = method.prepare(batch)
    own = [p for name, p in method.actor.named_parameters() if "posterior" not in name]  # which all agents share
    for phase in method.phases():
        trained = {p for module in phase.trains for p in module.parameters()}
        if inputs := [p for p in own if p in trained]:
            phase.loss(batch).backward(inputs=inputs)
    gradients = [p.grad for p in own if p.grad is not None]
    if algorithm == "happo":  # each agent has parameters of its own
        gradients = list(zip(gradients[: len(gradients) // 2], gradients[len(gradients) // 2 :], strict=True))
    assert any(gradient[0].any() for gradient in gradients) and not any(gradient[1].any() for gradient in gradients)


QUICK = {"num_envs": 16, "rollout_length": 4, "batch_size": 32, "steps_per_update": 16, "actor_width": 32}
QUICK |= {"critic_width": 32, "lr": 5e-3, "actor_lr": 5e-3, "critic_lr": 1e-2, "exploration_steps": 1500, "tau": 0.1}
QUICK |= {"epochs": 4, "final_lr": 0.2, "warmup_steps": 200, "share_weights": True}


@pytest.mark.parametrize("algorithm", ["qmix", "mappo", "mrrc"])
def test_a_reward_on_the_last_step_is_learned(algorithm):
    built = train(algorithm, "user_envs:LastStep", 2000, training=small(algorithm, **QUICK), teams=ONE_TEAM)
    assert built.evaluate()["return_mean"] == 1


@pytest.mark.parametrize(("algorithm", "steps"), [("masac", 4000), ("mappo", 8000)])
def test_an_optimum_inside_uneven_bounds_is_reached(algorithm, steps):
    steady = {"alpha": 0.05, "learn_alpha": False, "actor_lr": 2e-3, "batch_size": 64, "replay_size": 5000}
    settings = small(algorithm, **QUICK | steady)
    built = train(algorithm, "user_envs:Target", steps, training=settings, teams=ONE_TEAM)
    space = user_envs.Target.SPACE
    for action in play(built.team_policy(), user_envs.Target()).values():
        assert (abs(action - user_envs.Target.BEST) < 0.08 * (space.high - space.low)).all()


@pytest.mark.parametrize(("algorithm", "continuous"), [("qmix", False), ("mrrc", False), ("masac_lv", True)])
def test_images_are_shrunk_and_convolved(algorithm, continuous):
    built = briefly(algorithm, "Pictures", continuous=continuous)
    actor = built.env_runner.actors["team"]
    assert (actor.spec.image_shape, actor.spec.state_size) == ((48, 16, 3), 64 * 32 * 3)
    assert any(isinstance(module, torch.nn.Conv2d) for module in actor.modules())


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_reused_arrays_no_state_and_global_generators_change_nothing(algorithm):
    before = np.random.get_state()[1].tolist()
    tidy, messy = (briefly(algorithm, "Noisy", messy=messy).env_runner.actors["team"] for messy in (False, True))
    assert (tidy.spec.state_size, messy.spec.state_size) == (4, 0)
    torch.testing.assert_close(tidy.network.state_dict(), messy.network.state_dict(), rtol=0, atol=1e-6)
    assert before == np.random.get_state()[1].tolist()


def test_copies_and_seeds_draw_differently_from_global_generators():
    first, second = (EnvMaker(user_envs.Noisy)(2, seed).reset().observation for seed in (0, 1))
    assert len(np.unique([first, second])) == 16


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("algorithm=qmix env=user_envs:Target", ["'a'", "continuous", "masac_lv, masac"]),
        ("algorithm=masac env=user_envs:acting_in env_config.space=unbounded", ["'a'", "unbounded", "no algorithm"]),
        ("algorithm=qmix env=user_envs:acting_in env_config.space=text", ["'a'", "Text", "no algorithm"]),
        ("algorithm=qmix env=user_envs:acting_in env_config.space=vast", ["'a'", "65,536"]),
        ("algorithm=qmix env=user_envs:by_turns env_config.colour=red", ["env_config", "colour"]),
        ("algorithm=qmix env=CartPole-v1", ["one entry per agent"]),
        ("algorithm=qmix env=user_envs:Toi", ["did you mean 'Toy'"]),
        ("algorithm=qmix env=no_such_module:env", ["cannot import"]),
        ("algorithm=qmix env=argparse:Namespace", ["not a PettingZoo or Gymnasium"]),
        ("algorithm=qmix env=user_envs:Duel teams.red.agents=red_0", ["'red_1' is in no team"]),
        ("algorithm=qmix env=spread episode_limit=5", ["outside environments"]),
    ],
)
def test_refusals(arguments, words):
    message = refusal("train", *arguments.split())
    assert all(word in message for word in words), message
    assert not Path("runs").exists()


def test_a_factory_must_build_a_new_environment_each_time():
    env = user_envs.Toy()
    with pytest.raises(InputError, match="same object"):
        EnvMaker(lambda: env, processes=0)(2, 0).reset()


@pytest.mark.parametrize(
    ("env", "config", "expected"),
    [
        ("user_envs:by_turns", {"convertible": True}, 3),
        ("user_envs:Tuples", {}, 2 + 2 + 0.5),
        ("user_envs:Counting", {"pay": 2}, 8),
        (lambda: user_envs.Toy(possible_agents=(0, 1)), {}, 3),
    ],
)
def test_each_kind_of_environment(env, config, expected):
    built = train("vdn", env, 32, env_config=config, training=small("vdn"))
    assert built.evaluate()["return_mean"] == expected


def test_a_policy_acts_for_agents_whose_ids_are_numbers():
    built = build("vdn", lambda: user_envs.Toy(possible_agents=(0, 1)), training=small("vdn"))
    assert set(play(built.team_policy(), user_envs.Toy(possible_agents=(0, 1)))) == {0, 1}


@pytest.mark.parametrize(
    ("env", "config", "wanted", "teams"),
    [
        ("user_envs:Duel", {}, {}, {"red": ["red_0", "red_1"], "blue": ["blue_0"]}),
        ("user_envs:Duel", {}, {"all": ["*"]}, {"all": ["red_0", "red_1", "blue_0"]}),
        ("user_envs:Duel", {}, {"them": ["blue*"]}, {"them": ["blue_0"], "red": ["red_0", "red_1"]}),
        ("user_envs:Duel", {"possible_agents": ["p_0", "p_1"]}, {}, {"p_0": ["p_0"], "p_1": ["p_1"]}),
        ("user_envs:LastStep", {}, {}, {"team": ["a", "b"]}),
        ("user_envs:LastStep", {}, {"b": []}, {"b": ["b"], "a": ["a"]}),
        ("mpe/simple_speaker_listener_v4", {}, {}, {"team": ["speaker_0", "listener_0"]}),
        ("mpe2:simple_push_v3", {}, {}, {"adversary": ["adversary_0"], "agent": ["agent_0"]}),
        ("lbforaging:Foraging-5x5-2p-1f-v3", {}, {}, {"team": ["agent_0", "agent_1"]}),
    ],
)
def test_opponents_are_found_and_allies_are_not_split(env, config, wanted, teams):
    assert EnvMaker(env, config, wanted)(1, 0).spec.teams == teams


def test_opposed_teams_are_trained_or_frozen_as_the_job_says():
    job = ["train", "algorithm=vdn", "env=user_envs:Duel", "steps=64", "evaluation.episodes=2", *small_overrides("vdn")]
    status, _, err = cli(*job, "--out", "both")
    assert status == 0 and "Teams red (red_0, red_1) and blue (blue_0), each paid the mean" in err
    assert "red_1" in Path("both/job.yaml").read_text()
    built = train("vdn", "user_envs:Duel", 64, training=small("vdn"), teams={"blue": {"policy": "both"}}, seed=1)
    now, then = built.team_policy().actors, load_policy("both").actors
    torch.testing.assert_close(now["blue"].state_dict(), then["blue"].state_dict(), rtol=0, atol=0)
    evaluation = built.evaluate()
    assert list(built.plan.learning) == ["red"] and evaluation["return_mean"] == -evaluation["blue/return_mean"]


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("raises", r"KeyError: 'lost' \(user_envs.py, line \d+\), on the actions \{'a': \d, 'b': \d\}"),
        ("nan", "observation of agent 'b' is NaN"),
        ("shape", r"agent 'b' .* shape \(5,\) where its space has \(2,\)"),
        ("reward", "reward of agent 'b' is NaN or infinite"),
        ("vector", "reward of agent 'b' should be one number"),
    ],
)
def test_faults_name_the_agent_and_the_step(fault, words):
    with pytest.raises(TrainingError, match=f"step 2 .*{words}"):
        briefly("vdn", "Faulty", fault=fault)


def test_a_batched_environment_is_watched_too():
    with pytest.raises(TrainingError, match=r"step 1 .* agent 'a' is NaN"):
        list(random_play(EnvMaker(user_envs.Counting, {"pay": "nan"})(2, 0), 3, np.inf))


def test_a_fault_keeps_the_last_checkpoint():
    job = ["algorithm=vdn", "env=user_envs:Faulty", "env_config={fault: nan, after: 12}", "steps=500"]
    status, _, err = cli("train", *job, "evaluation={every: 30, episodes: 2}", *small_overrides("vdn"), "--out", "run")
    assert status == 1 and "agent 'b'" in err.splitlines()[-1] and "Traceback" not in err
    assert list(Path("run/checkpoints").glob("*.npz")) and load_policy("run").about["env_steps"] >= 30
    assert not Path("run/result.json").exists()


def test_an_episode_with_no_limit_is_cut_short_in_the_end(monkeypatch):
    monkeypatch.setattr(guard, "ENDLESS", 50)
    job = {"env_config": {"length": None}, "training": small("vdn"), "evaluation": {"episodes": 2}}
    assert build("vdn", "user_envs:Toy", episode_limit=None, **job).evaluate()["return_mean"] == 50
    assert build("vdn", "user_envs:Toy", episode_limit=60, **job).evaluate()["return_mean"] == 60


def test_the_users_own_envs_package_imports(monkeypatch):
    Path("envs").mkdir()
    Path("envs/__init__.py").touch()
    Path("envs/mine.py").write_text("from user_envs import Toy\n\ndef make(length):\n    return Toy(length=length)\n")
    monkeypatch.setattr(sys, "path", list(sys.path))
    try:
        built = build("vdn", "envs.mine:make", env_config={"length": 7}, training=small("vdn"))
        assert built.evaluate(episodes=1)["return_mean"] == 7
    finally:
        del sys.modules["envs"], sys.modules["envs.mine"]
