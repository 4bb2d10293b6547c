"""With its defaults, every algorithm learns in whatever units an environment uses."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import TESTS, build, train
from test_contract import CASES
from tiny import small

from rl_service.contract.specs import TeamReward
from rl_service.contract.trajectory import Trajectory
from rl_service.envs import EnvMaker
from rl_service.jobs.resolve import make_plan
from rl_service.policies.networks.layers import MLP, NetworkSettings
from rl_service.policies.networks.normaliser import LIMIT, Normaliser
from rl_service.policies.settings import MethodSettings
from rl_service.training.rewards import RewardUnits

ONE_TEAM = {"team": {"agents": "*"}}
PAY = [{"scale": 1e-4}, {"scale": 1e4}, {"offset": 100}]


def learns(algorithm, **quiz):
    """Whether it gets 9.5 of 10 within 20,000 steps."""
    built = build(algorithm, "quizzes:Quiz", env_config=quiz, steps=20_000, teams=ONE_TEAM)
    for steps in range(2500, 20_001, 2500):
        while built.env_steps < steps:
            built.training_step()
        if built.evaluate()["info/marks"] >= 9.5:
            return True
    return False


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize(("algorithm", "kind"), CASES)
def test_learns_from_a_barometer_beside_a_mileage_for_odd_pay(algorithm, kind):
    pay = PAY[CASES.index((algorithm, kind)) % len(PAY)]
    assert learns(algorithm, barometer=True, mileage=True, dial=kind == "continuous", **pay)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["mrrc", "masac_lv"])
@pytest.mark.parametrize("pay", [{}, *PAY], ids=str)
def test_the_papers_methods_learn_for_any_pay(algorithm, pay):
    assert learns(algorithm, dial=algorithm == "masac_lv", **pay)


@pytest.mark.parametrize("algorithm", ["mrrc", "mappo"])
def test_an_inventory_chain_in_dollars_is_learned(algorithm, monkeypatch):
    monkeypatch.syspath_prepend(TESTS.parent)
    env = "benchmarks.suite.inventory:Inventory"
    result = train(algorithm, env, 60_000, env_config={"lots": True}, teams=ONE_TEAM).evaluate(test=True)
    assert result["random_return_mean"] < 40_000 and result["return_mean"] > 100_000  # a base-stock rule earns 190k


@pytest.mark.parametrize(
    ("job", "gamma"), [({}, 0.99), ({"episode_limit": 200}, 0.95), ({"training": {"gamma": 0.5}}, 0.5)]
)
def test_long_episodes_get_a_long_horizon(job, gamma):
    assert (
        make_plan(
            {"algorithm": "mrrc", "env": "user_envs:Toy", "env_config": {"length": 201}} | job
        ).scored.settings.gamma
        == gamma
    )


def test_a_change_of_units_changes_no_weight():
    """Powers of two leave even the rounding alone."""
    weights = [
        train("mrrc", "quizzes:Quiz", 200, env_config={"scale": scale}, training=small("mrrc"))
        .get_module()
        .method.state_dict()
        for scale in (1, 2.0**-20)
    ]
    torch.testing.assert_close(*weights, rtol=0, atol=0)


class TestNormaliser:
    @given(st.integers(0, 99), st.sampled_from([1e-6, 1, 1e6]), st.sampled_from([0, 3000]), st.integers(1, 5))
    def test_any_split_gives_numpys_statistics_of_the_counted_rows(self, seed, scale, offset, parts):
        rng = np.random.default_rng(seed)
        values, counted = np.float32(scale * (offset + rng.normal(size=(2, 60, 3)))), rng.random((2, 60)) < 0.7
        normaliser = Normaliser(2, 3)
        for part in np.array_split(np.arange(60), parts):
            normaliser.observe(torch.tensor(values[:, part]), torch.tensor(counted[:, part]))
        for agent, seen in enumerate(normaliser(torch.tensor(values))):
            kept = values[agent, counted[agent]].astype(float)
            expected = ((values[agent] - kept.mean(0)) / kept.std(0)).clip(-LIMIT, LIMIT)
            np.testing.assert_allclose(seen, expected, atol=1e-3)

    def test_a_constant_a_rare_one_hot_and_an_agent_never_seen_stay_small(self):
        values = torch.tensor([0.1, 0, 1e7]).repeat(2, 10_000, 1)
        values[:, 0, 1] = 1
        normaliser = Normaliser(2, 3)
        assert not normaliser(values).any()
        normaliser.observe(values, torch.tensor([[True], [False]]).expand(2, 10_000))
        assert normaliser(values + torch.tensor([5, 0, 1e5]))[:, 0].tolist() == [[0, LIMIT, 0], [0, 0, 0]]

    def test_pixels_share_their_channels_statistics(self):
        images, normaliser = torch.randn(1, 50, 16, 2) * torch.tensor([1, 100]), Normaliser(1, 32, channels=2)
        normaliser.observe(images.flatten(2), torch.ones(1, 50, dtype=torch.bool))
        expected = (images - images.mean((1, 2))) / images.std((1, 2), correction=0)
        torch.testing.assert_close(normaliser(images.flatten(2)), expected.flatten(2))


def episodes(*rewards, terminated=True, absent=False):
    """One copy of one agent, with the row of each episode's final observation."""
    reward = torch.tensor([[value] for own in rewards for value in [*own, 0]], dtype=torch.float32)
    age = torch.tensor([[index] for own in rewards for index in range(len(own) + 1)])
    valid = (age == 0).roll(-1).logical_not()
    alive, ends = ~(absent & (age == 1))[None], valid & ~valid.roll(-1) & terminated
    return Trajectory(None, None, alive, None, reward[None], None, age == 0, reward, ends, valid, {}, {})


class TestRewardUnits:
    def units(self, *parts):
        units = RewardUnits(MethodSettings(gamma=0.5, num_envs=1), 1)
        for rows in parts:
            units.observe(rows)
        return units

    def test_the_scale_is_that_of_the_centred_discounted_sums(self):
        units = self.units(episodes([1, 3]), episodes([5, 3]))
        assert units.shift.tolist() == [3, 3]
        assert units.scale.tolist() == pytest.approx([np.sqrt(np.mean(np.square([-2, -1, 2, 1])))] * 2)

    def test_no_mean_is_subtracted_once_an_episode_has_ended_early(self):
        units = self.units(episodes([1, 1], [1]))
        assert units.shift.tolist() == [0, 0]
        assert units.scale.tolist() == pytest.approx([np.sqrt(np.mean(np.square([1, 1.5, 1])))] * 2)

    def test_truncation_is_no_early_end_and_an_absence_ends_only_the_agents_own_return(self):
        assert self.units(episodes([1, 1], [1], terminated=False)).shift.tolist() == [1, 1]
        assert self.units(episodes([1, 1], absent=True)).shift.tolist() == [1, 0]

    def test_rewards_that_are_all_zero_or_all_alike_give_zero(self):
        for value in (0, 0.1):
            rows = episodes([value] * 3)
            assert not self.units(rows).standardised(rows).team_reward[:3].any()

    def test_values_are_reported_in_the_users_units_beside_the_realised_return(self):
        units = self.units(episodes([10, 30]))
        report = units.report({"critic/value": (2.5 / units.scale[0]).item()})  # the centred returns are −5 and 10
        assert report == pytest.approx({"critic/value": 27.5, "critic/realised_return": (25 + 30) / 2})


def test_copies_come_to_be_evenly_out_of_step_and_only_whole_episodes_are_scored():
    built = build("mappo", "quizzes:Quiz", training={"num_envs": 5, "rollout_length": 33})
    built.training_step()
    assert sorted(built.env_runner.rollout.match.out.elapsed) == [0, 2, 4, 6, 8]
    assert set(built.rounds.sample.scores[:, built.rounds.sample.score_names.index("episode_length")]) == {10}


def test_layer_norm_is_torchs_and_orthogonal_layers_are_orthogonal():
    network = MLP([3, 2], 8, 4, depth=1).styled(NetworkSettings(layer_norm=True, orthogonal_init=True))
    inputs, first, last = torch.randn(1, 6, 5), torch.cat(network.first.weights, -1)[0], network.rest[0]
    torch.testing.assert_close(first.T @ first, 2 * torch.eye(5))
    hidden = torch.nn.functional.layer_norm(inputs[0] @ first.T + network.first.bias[0].T, [8]).relu()
    torch.testing.assert_close(network(*inputs.split([3, 2], -1))[0], hidden @ last.weights[0][0].T + last.bias[0].T)


@pytest.mark.parametrize(("algorithm", "layers"), [("masac", 3 + 2 * 2 * 3), ("mappo", 3 + 3)])
def test_depth_is_that_of_actors_and_critics(algorithm, layers):
    method = build(algorithm, "quizzes:Quiz", env_config={"dial": True}, training={"depth": 3}).get_module().method
    assert sum(len(own.rest) for own in method.modules() if isinstance(own, MLP)) == layers


@pytest.mark.parametrize("steps_stayed", [(0, 0, 0), (0, 1, 2), (2, 0, 1), (0, 0, 3)])
def test_a_teams_return_is_the_mean_of_its_agents_whoever_leaves_first(steps_stayed):
    def team_return(rule):
        env = EnvMaker("quizzes:Leaving", teams={"team": ["*"]}, team_reward=rule)(1, 0)
        env.reset()
        return sum(env.step(np.int64([steps_stayed]) == t).team_reward.item() for t in range(max(steps_stayed) + 1))

    assert team_return(TeamReward()) == pytest.approx(1 - 0.1 * np.mean(steps_stayed))
    assert (team_return(TeamReward(mean_over="present")) > 1) == any(steps_stayed)


@pytest.mark.parametrize("algorithm", ["mrrc", "mappo"])
def test_agents_are_not_paid_to_leave_one_by_one(algorithm):
    trained = train(algorithm, "quizzes:Leaving", 5000, teams=ONE_TEAM)
    assert trained.evaluate()["return_mean"] == pytest.approx(1)
