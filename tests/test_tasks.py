"""The built-in tasks: their rules, their ceilings, and PettingZoo's own checks."""

from dataclasses import replace

import numpy as np
import pytest
from mpe2 import simple_spread_v4
from pettingzoo.test import parallel_api_test, parallel_seed_test

from rl_service.envs import EnvMaker, parallel_env
from rl_service.helpers.errors import InputError
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import set_stage
from rl_service.training.evaluation import Evaluator
from rl_service.training.randomness import Purpose
from rl_service.training.scripts import scripted_actor

VARIANTS = [
    ("box_pushing", {"target_probs": [0.2, 0.2, 0.2, 0.4]}),
    ("predator_prey", {}),
    ("predator_prey", {"scenario": 2, "scripted_prey": False}),
    ("grid_predator_prey", {"prey": 9, "size": 6}),
    ("crosswind", {}),
    ("lure", {"agents": 2, "size": 4}),
    ("spread", {}),
    ("spread", {"continuous": True, "agents": 5}),
    ("matrix_game", {"two_step": True, "payoff": [[0, 1, 1], [1, 8, 1], [1, 1, 1]]}),
    ("matrix_game", {"payoff": [[1, 2, 3], [4, 5, 6]]}),
]
STAY, CATCH = 4, 5


def play(task, script, episodes=400, **config):
    stage = replace(set_stage(Job(algorithm="mappo", env=task, env_config=config)), evaluation_copies=episodes)
    (team,) = stage.teams
    actors = {team.name: scripted_actor(team.spec, script, "script")}
    return Evaluator(stage, seed=0)(actors, episodes, Purpose.TEST)


def started(task, copies=1, **config):
    env = EnvMaker(task, config)(copies, 0)
    env.reset()
    return env


@pytest.mark.parametrize(("task", "config"), VARIANTS)
def test_pettingzoo_accepts(task, config):
    parallel_api_test(parallel_env(task, **config), num_cycles=300)
    parallel_seed_test(lambda: parallel_env(task, **config))


@pytest.mark.parametrize(("task", "config"), VARIANTS)
def test_renders_what_happens(task, config):
    env = parallel_env(task, "rgb_array", **config)
    env.reset(seed=1)
    first = env.render()
    for agent in env.agents:
        env.action_space(agent).seed(1)
    while env.agents:
        env.step({agent: env.action_space(agent).sample() for agent in env.agents})
    assert first.shape == (400, 400, 3) and first.dtype == np.uint8
    assert (first != env.render()).any()


def test_the_final_observation_has_a_step_of_its_own():
    env = started("spread", episode_limit=2)
    action = np.zeros((1, 3), np.int64)
    seen = [(out.elapsed[0], out.truncated[0], out.team_reward[0, 0] != 0) for out in map(env.step, [action] * 4)]
    assert seen == [(1, False, True), (2, True, True), (0, False, False), (1, False, True)]


class TestBoxPushing:
    def test_script_delivers_and_random_play_never_does(self):
        scripted = play("box_pushing", "scripts:push_east")
        assert scripted["success_rate"] == 1 and scripted["steps_to_target"] < 30
        random = play("box_pushing", "random")
        assert random["success_rate"] == 0 and random["steps_to_target"] is None

    def test_success_is_capped_by_the_likeliest_target(self):
        result = play("box_pushing", "scripts:push_north", 2000, target_probs=[0.1, 0.7, 0.1, 0.1])
        assert result["success_rate"] == pytest.approx(0.7, abs=0.03)

    @pytest.mark.parametrize(("second_push", "speed"), [(1, 2 * 3 * 0.8 * 0.8 * 0.1 / 4), (0, 0), (-1, 0)])
    def test_box_moves_only_while_both_push(self, second_push, speed):
        env = started("box_pushing")
        env.world.position[0, :2] = 0.245 * np.array([[-0.8, 0.6], [-0.8, -0.6]])
        out = env.step(np.array([[[1, 0], [second_push, 0]]], np.float32))
        assert out.observation[0, 0, 6:8] == pytest.approx([speed, 0])

    @pytest.mark.parametrize(("probs", "paid"), [([1, 0, 0, 0], {20}), ([0, 1, 0, 0], {-1.5, -2, -2.5})])
    def test_box_locks_at_a_target_which_then_pays_every_step(self, probs, paid):
        env = started("box_pushing", target_probs=probs)
        env.world.position[0, :3] = [[-0.9, 0.9], [0.9, -0.9], [0.3, 0]]
        assert {float(env.step(np.zeros((1, 2, 2), np.float32)).team_reward[0, 0]) for _ in range(50)} == paid
        assert env.out.observation[0, 0, -1] == 1

    def test_nothing_reveals_the_real_target(self):
        east, west = (started("box_pushing", 8, target_probs=probs) for probs in ([1, 0, 0, 0], [0, 0, 1, 0]))
        assert np.array_equal(east.out.observation, west.out.observation)

    def test_probabilities_must_sum_to_one(self):
        with pytest.raises(InputError, match=r"env_config\.target_probs: should be four probabilities"):
            started("box_pushing", target_probs=[0.5, 0.6, 0, 0])


class TestPredatorPrey:
    def test_script_makes_82_captures(self):
        assert play("predator_prey", "scripts:chase_ahead")["captures"] >= 82

    @pytest.mark.parametrize(
        ("scenario", "contacts", "paid"),
        [
            *[(1, 1, {-1}), (1, 2, {-0.2}), (1, 3, {7})],
            *[(2, 1, {-0.9, -1.1, -1.3}), (2, 2, {-0.2, -0.3, -0.4}), (2, 3, {6, 7, 8})],
        ],
    )
    def test_contact_rewards(self, scenario, contacts, paid):
        env = started("predator_prey", 64, scenario=scenario, scripted_prey=False)
        env.world.position[:] = [[0.25, 0]] * contacts + [[0.9, 0]] * (3 - contacts) + [[0, 0]]
        out = env.step(np.zeros((64, 4, 2), np.float32))
        assert {round(float(reward) + 0.25, 4) for reward in out.team_reward[:, 0]} == paid
        assert out.team_reward[0, 1] == -10 * contacts
        assert out.metrics[0].tolist() == [contacts == 3, contacts == 1]


@pytest.mark.parametrize(
    ("leaves", "remembered", "best"), [(1, 1, -11.1), (1, 50, -2.12), (2, 1, -8.47), (2, 50, -1.24)]
)
def test_crosswind_leaves_what_bayes_rule_says(leaves, remembered, best):
    """Each agent reads only its own leaf: the mean of their pulls does the pooling."""
    env, readings, paid, expected = started("crosswind", 4000, same_leaf=leaves == 1), [], 0, 0
    for _ in range(50):
        readings = [*readings, env.out.observation.copy()][-remembered:]
        variance = 1 / (1 / 0.4**2 + leaves * len(readings) / 0.6**2)
        paid += env.step(np.clip(-sum(readings) * leaves * variance / 0.6**2, -1, 1)).team_reward.mean()
        expected -= 2 * variance
    assert expected == pytest.approx(best, rel=0.01) and paid == pytest.approx(best, rel=0.1)


class TestLure:
    def test_the_gate_pays_from_when_the_last_agent_arrives(self):
        steps = np.maximum(np.abs(np.indices((11, 11)).reshape(2, -1).T - [6, 5]).sum(1), 1)
        ceiling = sum(np.mean(steps <= step) ** 3 for step in range(1, 41))
        assert play("lure", "scripts:walk_to_gate", 2000)["return_mean"] == pytest.approx(ceiling, abs=0.15)

    @pytest.mark.parametrize("script", ["random", "scripts:walk_to_food"])
    def test_neither_chance_nor_greed_pays_the_team(self, script):
        assert play("lure", script)["return_mean"] < 0.05

    @pytest.mark.parametrize(("last", "own", "team"), [(STAY, -0.1, 1), (3, 1, 0), (1, -0.2, 0)])
    def test_an_agent_gains_by_leaving_the_gate_for_the_food(self, last, own, team):
        env = started("lure")
        env.world.cell[:] = [6, 5]
        out = env.step(np.array([[STAY, STAY, last]]))
        assert (out.individual_reward[0, 2], out.team_reward[0, 0]) == pytest.approx((own, team))


class TestGrid:
    @pytest.mark.parametrize(
        ("predators", "prey", "random", "chaser"), [(6, 1, 0.2, 9.9), (6, 3, 0.4, 26.7), (9, 9, 3.7, 39.5)]
    )
    def test_random_and_scripted_returns(self, predators, prey, random, chaser):
        config = {"predators": predators, "prey": prey}
        best = 10 * min(prey, predators // 2)
        assert chaser <= play("grid_predator_prey", "scripts:chase_on_grid", **config)["return_mean"] <= best
        assert play("grid_predator_prey", "random", penalty=0, **config)["return_mean"] == pytest.approx(
            random, 0.2, 0.15
        )

    def arranged(self, *cells):
        env = started("grid_predator_prey", predators=len(cells) - 1)
        env.world.grid[0, 2:-2, 2:-2] = -1
        env.world.cell[0] = np.array(cells) + 2
        for body, cell in enumerate(env.world.cell[0]):
            env.world.grid[0, *cell] = body
        return env

    def test_two_catchers_capture_and_leave(self):
        out = self.arranged((4, 5), (6, 5), (0, 0), (5, 5)).step(np.array([[CATCH, CATCH, STAY]]))
        assert (out.team_reward[0, 0], out.terminated[0]) == (10, True)
        assert out.individual_reward[0].tolist() == [5, 5, 0]
        assert out.alive[0].tolist() == [False, False, True]
        assert out.action_mask[0].astype(int).tolist() == [[0, 0, 0, 0, 1, 0]] * 2 + [[1, 1, 0, 0, 1, 0]]

    def test_a_lone_catch_costs(self):
        out = self.arranged((0, 1), (1, 0), (6, 6), (0, 0)).step(
            np.array([[CATCH, STAY, STAY]])
        )  # the prey is cornered
        assert (out.team_reward[0, 0], out.terminated[0]) == (np.float32(-0.1), False)
        assert out.individual_reward[0] == pytest.approx([-0.1 / 6, -0.1 / 6, -0.2])
        assert out.action_mask[0, :, CATCH].tolist() == [True, True, False]


@pytest.mark.parametrize("agents", [3, 6])
@pytest.mark.parametrize("continuous", [False, True])
def test_spread_matches_mpe2_step_for_step(continuous, agents):
    theirs = simple_spread_v4.parallel_env(N=agents, continuous_actions=continuous)
    ours = parallel_env("spread", agents=agents, continuous=continuous)
    collisions = 0
    for seed in range(6):
        theirs.reset(seed=seed)
        ours.reset()
        ours.env.world.position[0] = [body.state.p_pos for body in theirs.unwrapped.world.entities]
        for index, agent in enumerate(theirs.agents):
            assert ours.action_space(agent) == theirs.action_space(agent)
            theirs.action_space(agent).seed(10 * seed + index)
        while theirs.agents:
            actions = {agent: theirs.action_space(agent).sample() for agent in theirs.agents}
            observations, rewards, *endings, _ = theirs.step(actions)
            our_observations, team_rewards, *our_endings, infos = ours.step(actions)
            assert our_endings == endings
            for agent in actions:
                assert our_observations[agent] == pytest.approx(observations[agent], abs=1e-4)
                assert infos[agent]["individual_reward"] == pytest.approx(rewards[agent], abs=1e-4)
                assert team_rewards[agent] == pytest.approx(np.mean(list(rewards.values())), abs=1e-4)
            collisions += len(set(rewards.values())) > 1
    assert collisions
