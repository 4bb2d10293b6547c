import json

import numpy as np
import onnxruntime
import pytest
import torch
import user_envs
from support import cli, refusal, train
from test_contract import ANY_SCALE
from tiny import small, untrained_run

from rl_service import load_policy
from rl_service.envs import parallel_env
from rl_service.policies.actors import Mode
from rl_service.saved.export import export_onnx
from rl_service.training.match import Match


class Exported:
    """Runs a file from its metadata alone."""

    def __init__(self, path, batch):
        self.session = onnxruntime.InferenceSession(path)
        self.teams = json.loads(self.session.get_modelmeta().custom_metadata_map["rl_service"])["teams"]
        self.feed = {given.name: np.zeros((batch, *given.shape[1:]), np.float32) for given in self.session.get_inputs()}

    def step(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        outputs = dict(zip(names, self.session.run(None, self.feed | inputs), strict=True))
        self.feed |= {name: outputs[next_] for team in self.teams.values() for name, next_ in team["state"].items()}
        return outputs


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "decentralised"),
    [
        ("masac_lv", "box_pushing", {"recurrent_posterior": True, "posterior_view": "joint"}, False),
        ("mrrc", "grid_predator_prey", {"recurrent": True}, True),
    ],
)
def test_onnxruntime_acts_as_training_does(algorithm, env, settings, decentralised):
    built = train(algorithm, env, 48, training=small(algorithm, actor_width=32, **ANY_SCALE, **settings))
    export_onnx(built.team_policy(), "policy.onnx")
    exported, stage = Exported("policy.onnx", 3), built.plan.stage
    (team,) = exported.teams.values()
    assert (team["agents"], team["decentralised"]) == (list(stage.teams[0].spec.agents), decentralised)
    assert any("memory" in name for name in team["state"])
    match, seen = Match(stage.make_env(3, 0), stage.teams, built.env_runner.actors), set()
    codec = next(iter(stage.teams[0].spec.codecs.values()))
    for _ in range(12):
        action = exported.step({"observation": match.out.observation, "action_mask": match.out.action_mask})["action"]
        with torch.no_grad():
            match.step({stage.teams[0].name: Mode.GREEDY})
        np.testing.assert_allclose(
            action, [[codec.actions.decode(own, 0) for own in row] for row in match.joint_action], atol=1e-5
        )
        seen.add(action.tobytes())
        assert not match.ended.any()
    assert len(seen) > 1 and built.env_runner.actors[stage.teams[0].name].normaliser.observation.gain.any()


@pytest.mark.parametrize(
    ("algorithm", "env", "config", "job"),
    [
        ("qmix", "Masked", {"where": "observation"}, {"training": {"recurrent": True}}),
        ("irat", "Pictures", {"continuous": True}, {}),
        ("mappo", "Unequal", {}, {"teams": {"x": {"agents": ["a", "c"]}, "y": {"agents": ["b"]}}}),
        ("bsi", "Unequal", {"continuous": True}, {"teams": {"y": {"agents": ["b"], "algorithm": "masac"}}}),
    ],
)
def test_exports_act_in_each_agents_own_space(algorithm, env, config, job):
    run = untrained_run(algorithm, f"user_envs:{env}", env_config=config, **job)
    status, out, err = cli("export", run, "--out", "new/policy.onnx")
    assert (status, err) == (0, "") and "action_mask" in out
    policy, exported, game = load_policy(run), Exported("new/policy.onnx", 1), getattr(user_envs, env)(**config)
    prefix = {team: f"{team}/" * (len(policy.actors) > 1) for team in policy.actors}
    observations, infos = game.reset(seed=0)
    while game.agents:
        inputs = {}
        for team, actor in policy.actors.items():
            observation, mask = actor.spec.encode(observations, infos)
            # The graph itself must allow for padding, and for an idle agent.
            mask = np.array([game.mask(a) for a in game.agents], bool) if env == "Masked" else np.ones_like(mask)
            inputs |= {f"{prefix[team]}observation": observation[None], f"{prefix[team]}action_mask": mask[None]}
        outputs, actions = exported.step(inputs), policy.act(observations, infos)
        for team, about in exported.teams.items():
            for agent, action in zip(about["agents"], outputs[f"{prefix[team]}action"][0], strict=True):
                expected = np.ravel(actions[agent])
                np.testing.assert_allclose(np.ravel(action)[: len(expected)], expected, atol=1e-4)
        observations, *_, infos = game.step(actions)


def test_a_policy_that_reads_rewards_takes_them_as_an_input():
    policy = load_policy(untrained_run("masac_lv", "box_pushing", training={"posterior_sees_reward": True}))
    export_onnx(policy, "policy.onnx")
    exported, (actor,) = Exported("policy.onnx", 1), policy.actors.values()
    observations, _ = parallel_env("box_pushing").reset(seed=0)
    observation, mask = actor.spec.encode(observations, {})
    for reward in (0, 50):
        paid = np.full((1, actor.spec.size, 1), reward, np.float32)
        action = exported.step({"observation": observation[None], "action_mask": mask[None], "previous_reward": paid})
        expected = policy.act(observations, rewards=dict.fromkeys(observations, reward))
        np.testing.assert_allclose(action["action"][0], list(expected.values()), atol=1e-5)


def test_bad_paths_are_refused():
    assert ".onnx" in refusal("export", "run", "--out", "run/policy.safetensors")
    assert "no saved policy" in refusal("export", "missing", "--out", "policy.onnx")
