"""A policy with shared weights and the entity encoder plays teams of any size, under any names."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from mpe2 import simple_spread_v4
from support import build, cli, refusal, succeeds, train
from tiny import small, small_overrides, untrained_run

from rl_service import InputError, load_policy
from rl_service.envs import parallel_env
from rl_service.saved.resizing import resized

ENTITIES = {"encoder": "entities", "share_weights": True, "normalise_observations": True}


def trained(algorithm, env="spread", **config):
    settings = small(algorithm, recurrent=algorithm == "qmix", **ENTITIES)
    return load_policy(train(algorithm, env, 32, env_config=config, training=settings).save_to_path("policy"))


def episode(policy, env, rename=str):
    (observations, infos), actions = env.reset(seed=0), []
    policy.reset()
    while env.agents and len(actions) < 5:
        chosen = policy.act(
            *({rename(agent): value for agent, value in part.items()} for part in (observations, infos))
        )
        actions.append([chosen[rename(agent)] for agent in env.agents])
        observations, *_, infos = env.step(dict(zip(env.agents, actions[-1], strict=True)))
    return np.array(actions)


def test_what_is_learned_among_three_things_holds_among_six():
    train("mappo", "toys:Market", 20_000, env_config={"stalls": 3}, training={"share_weights": True}).save_to_path(
        "few"
    )
    larger = build("mappo", "toys:Market", env_config={"stalls": 6}, init_from="few")
    assert larger.evaluate(episodes=200)["return_mean"] > 0.9


@pytest.mark.parametrize("algorithm", ["qmix", "mrrc", "masac_lv"])
def test_act_takes_up_other_agents_as_for_env_does(algorithm):
    policy = trained(algorithm, agents=4)
    first = episode(policy, parallel_env("spread", agents=4))
    for agents in (7, 2):
        env = parallel_env("spread", agents=agents)
        expected = episode(policy.for_env(env), env)
        assert expected.shape == (5, agents)
        assert np.array_equal(episode(policy, env, lambda agent: f"drone {agent}"), expected)
    assert np.array_equal(episode(policy, parallel_env("spread", agents=4)), first)


def test_targets_grow_with_their_list_and_an_unclear_layout_is_refused():
    policy = trained("pqn", "smax", map="5m_vs_6m")
    env = parallel_env("smax", map="10m_vs_11m")
    assert np.array_equal(episode(policy, env), episode(policy.for_env(env), env))
    uneven = parallel_env("smax", map="27m_vs_30m")
    with pytest.raises(InputError, match="for_env"):
        episode(policy, uneven)
    assert episode(policy.for_env(uneven), uneven).shape == (5, 27)


def test_an_agent_can_join_and_the_others_keep_their_memory():
    policy, seen = trained("qmix", agents=3), np.random.default_rng(0).normal(size=(2, 18)).astype(np.float32)
    policy.act({"a": seen[0]})
    policy.act({"a": seen[1], "late": seen[0]})
    together = policy._carries["team"]["memory"][:, 0]
    for memory, steps in zip(together, (seen, seen[:1]), strict=True):
        policy.reset()
        for observation in steps:
            policy.act({"a": observation})
        assert torch.allclose(policy._carries["team"]["memory"][0, 0], memory, atol=1e-6)


def test_statistics_follow_their_columns():
    actor = trained("mappo", agents=3).actors["team"]
    larger = resized(actor, parallel_env("spread", agents=5).env.spec.everyone).normaliser.observation
    own, landmark, teammate, message = actor.normaliser.observation.gain[0, [*range(6), 10, 11, 14, 15]].split(
        [4, 2, 2, 2]
    )
    assert larger.gain[0].equal(torch.cat([own, landmark.repeat(5), teammate.repeat(4), message.repeat(4)]))


@pytest.mark.parametrize("algorithm", ["qmix", "masac_lv"])
def test_evaluate_and_onnx_take_another_team(algorithm):
    job = [f"algorithm={algorithm}", "env=spread", "training.encoder=entities", "steps=32", "evaluation.episodes=2"]
    succeeds("train", *job, *small_overrides(algorithm), "training.normalise_observations=true", "--out", "run")
    assert json.loads(cli("evaluate", "run", "env_config.agents=5", "--json").out)["random_return_mean"] < -25
    succeeds("export", "run", "env_config.agents=5", "--any-agents", "--out", "five.onnx")
    session, policy = onnxruntime.InferenceSession("five.onnx"), load_policy("run")
    policy = policy.for_env(parallel_env("spread", agents=5))
    for agents in (1, 5, 9):
        seen = np.random.default_rng(agents).normal(size=(agents, 30)).astype(np.float32)
        feed = {given.name: np.zeros((1, agents, given.shape[2]), np.float32) for given in session.get_inputs()}
        feed |= {"observation": seen[None], "action_mask": np.ones((1, agents, 5), bool)}
        policy.reset()
        expected = policy.act({f"{agents}/{slot}": row for slot, row in enumerate(seen)})
        assert session.run(["action"], feed)[0][0].tolist() == list(expected.values())


def test_an_outside_team_grows_with_the_entities_that_the_command_lists():
    def lists(agents):
        landmarks, others = {"start": 4, "count": agents}, {"start": 4 + 2 * agents, "count": 2 * agents - 2}
        return f"training.entities={json.dumps([each | {'size': 2} for each in (landmarks, others)])}"

    job = ["algorithm=vdn", "env=mpe/simple_spread_v4", "steps=16", "evaluation.episodes=1", *small_overrides("vdn")]
    succeeds("train", *job, lists(3), "--out", "run")
    assert "list them in training.entities" in refusal("evaluate", "run", "env_config.N=5")
    assert "One team (agent_0, agent_1, agent_2, agent_3" in succeeds("evaluate", "run", "env_config.N=5", lists(5))
    env = simple_spread_v4.parallel_env(N=5)
    with pytest.raises(InputError, match="no entities declared"):
        load_policy("run").for_env(env)


def test_a_policy_with_weights_for_each_agent_says_what_it_lacks():
    run = untrained_run("mappo", "spread")
    assert "training.encoder=entities" in refusal("evaluate", run, "env_config.agents=4")
    assert "not interchangeable" in refusal("export", run, "--any-agents", "--out", "any.onnx")
    with pytest.raises(InputError, match="acts only for agent_0, agent_1, agent_2"):
        load_policy(run).for_env(parallel_env("spread", agents=4))
