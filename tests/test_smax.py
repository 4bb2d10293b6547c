"""The rules of smax, on battles whose outcome can be worked out. benchmarks/smax_agreement.py compares with JaxMARL."""

import runpy

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from support import TESTS

from rl_service.envs import EnvMaker, parallel_env
from rl_service.helpers.errors import InputError

SCRIPTS = runpy.run_path(TESTS.parent / "benchmarks/smax_scripts.py")["SCRIPTS"]
NORTH, EAST, SOUTH, WEST, STOP, ATTACK = range(6)
SIZES = {  # allies, enemies
    "2s3z": (5, 5),
    "3s5z": (8, 8),
    "3s_vs_5z": (3, 5),
    "5m_vs_6m": (5, 6),
    "3s5z_vs_3s6z": (8, 9),
    "27m_vs_30m": (27, 30),
    "6h_vs_8z": (6, 8),
}
STALKER, ZEALOT, ENEMY_STALKER, ENEMY_ZEALOT = 0, 2, 5, 7  # units of 2s3z


def battle(places, health=None, **config):
    """2s3z with only these units alive."""
    env = EnvMaker("smax", config)(1, 0)
    env.reset()
    env.world.health[0, [unit not in places for unit in range(10)]] = 0
    for unit, place in places.items():
        env.world.position[0, unit] = place
    for unit, left in (health or {}).items():
        env.world.health[0, unit] = left
    return env


def step(env, orders=None):
    return env.step(np.array([[(orders or {}).get(ally, STOP) for ally in range(5)]]))


@pytest.mark.parametrize("name", SIZES)
def test_maps_have_their_sizes_and_stay_in_range(name):
    (allies, enemies), env, rng = SIZES[name], EnvMaker("smax", {"map": name})(4, 0), np.random.default_rng(0)
    out, units = env.reset(), allies + enemies
    assert out.observation.shape == (4, allies, 13 * (units - 1) + 10)
    assert out.action_mask.shape == (4, allies, 5 + enemies) and out.state.shape == (4, 12 * units)
    assert env.world.position[:, :allies].mean((0, 1)) == pytest.approx([8, 16], abs=1)
    assert env.world.position[:, allies:].mean((0, 1)) == pytest.approx([24, 16], abs=1)
    for _ in range(60):
        env.step(SCRIPTS["focus"](out.observation, out.action_mask, rng))
        assert max(np.abs(out.observation).max(), np.abs(out.state).max()) <= 1
        # No enemy meets a wall here, so all its losses are some ally's doing.
        assert out.individual_reward.sum(1) + out.metrics[:, 0] == pytest.approx(out.team_reward[:, 0], abs=1e-6)
        assert not out.observation[~out.alive].any() and (out.action_mask[~out.alive].sum(1) == 1).all()


def test_an_unknown_map_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"env_config\.map.*3s_vs_5z"):
        EnvMaker("smax", {"map": "2s4z"})(1, 0)


@pytest.mark.parametrize(("move", "heading"), [(NORTH, (0, 1)), (EAST, (1, 0)), (SOUTH, (0, -1)), (WEST, (-1, 0))])
def test_a_step_is_half_a_second(move, heading):
    env = battle({STALKER: (5, 5), ENEMY_ZEALOT: (28, 28)})
    step(env, {STALKER: move})
    assert env.world.position[0, STALKER] == pytest.approx(5 + 4.13 / 2 * np.array(heading))


def test_walls_kill():
    out = step(battle({STALKER: (2, 5), ENEMY_ZEALOT: (28, 28)}), {STALKER: WEST})
    assert out.terminated[0] and not out.alive.any() and out.metrics[0, 0] == out.team_reward[0, 0] == 0


def test_overlapping_units_give_way_equally():
    env = battle({STALKER: (5, 5), ZEALOT: (5.125, 5), ENEMY_ZEALOT: (28, 28)})
    step(env)
    assert env.world.position[0, [STALKER, ZEALOT], 0] == pytest.approx([4.5, 5.625], abs=1e-4)


def test_what_an_ally_sees_and_may_do():
    env = battle({STALKER: (8, 16), ZEALOT: (8, 8), ENEMY_STALKER: (13, 16), ENEMY_ZEALOT: (28, 28)}, {STALKER: 93})
    out = step(env, {ZEALOT: NORTH})
    seen, own = out.observation[0, STALKER, :-10].reshape(9, 13), out.observation[0, STALKER, -10:]
    assert own.tolist() == [0.5, 0.25, 0.5, 0, 0, 0, 1, 0, 0, 0] == out.state[0, :10].tolist()
    assert np.flatnonzero(seen.any(1)).tolist() == [ZEALOT - 1, ENEMY_STALKER - 1]
    assert seen[ZEALOT - 1] == pytest.approx([1, 0, (3.15 / 2 - 8) / 10, 0, 1, 0, 0, 0, 0, 0, 1, 0, 0])
    reloading = pytest.approx((1.87 - 7 / 16) / 1.87, abs=2 / 16 / 1.87)
    assert seen[ENEMY_STALKER - 1].tolist() == [1, 0.5, 0, 0, 0, 1, reloading, 0, 0, 1, 0, 0, 0]
    assert np.flatnonzero(out.action_mask[0, STALKER]).tolist() == [NORTH, EAST, SOUTH, WEST, STOP, ATTACK]
    assert not out.action_mask[0, ZEALOT, ATTACK:].any()


def test_attackers_share_the_damage_and_must_reload():
    env = battle({STALKER: (10, 16), ZEALOT: (14, 16), 3: (3, 3), ENEMY_STALKER: (15.5, 16)})
    out = step(env, {STALKER: ATTACK, ZEALOT: ATTACK})
    assert out.team_reward[0, 0] == pytest.approx((13 + 8) / 160 / 5)
    assert out.individual_reward[0] == pytest.approx(np.array([1, 0, 1, 0, 0]) * out.team_reward[0, 0] / 2)
    assert step(env, {STALKER: ATTACK}).team_reward[0, 0] == 0


@pytest.mark.parametrize(("own_health", "won"), [(14, 1), (13, 0)])
def test_a_win_needs_a_survivor(own_health, won):
    env = battle({STALKER: (10, 16), ENEMY_STALKER: (15, 16)}, {STALKER: own_health, ENEMY_STALKER: 8})
    out = step(env, {STALKER: ATTACK})
    assert out.terminated[0] and out.metrics[0, 0] == won
    assert out.team_reward[0, 0] == pytest.approx(8 / 160 / 5 + won)


def test_the_enemy_shoots_the_nearest_and_keeps_that_target():
    env = battle({STALKER: (10, 16), ZEALOT: (15, 12), ENEMY_STALKER: (15, 16)})
    step(env)
    env.world.position[0, STALKER] = 13, 16
    for _ in range(4):
        step(env)
    assert env.world.health[0, [STALKER, ZEALOT]].tolist() == [160, 150 - 2 * 13]


@pytest.mark.parametrize(("ally", "heading"), [((24, 24), (0, 1)), ((24, 26), (-1, 0))])
def test_the_enemy_chases_what_it_sees_or_crosses_the_map(ally, heading):
    env = battle({STALKER: ally, ENEMY_ZEALOT: (24, 16)})
    step(env)
    assert env.world.position[0, ENEMY_ZEALOT] - (24, 16) == pytest.approx(3.15 / 2 * np.array(heading))


def test_a_timeout_is_truncation():
    out = step(battle({STALKER: (5, 5), ENEMY_ZEALOT: (28, 28)}, episode_limit=1))
    assert out.truncated[0] and not out.terminated[0] and out.alive[0, STALKER] and out.metrics[0, 0] == 0


@pytest.mark.parametrize(("script", "win_rate"), [("random", 0), ("focus", 0.59)])  # as in JaxMARL
def test_scripts_win_as_often_as_in_the_reference(script, win_rate):
    env, rng = EnvMaker("smax")(400, 0), np.random.default_rng(0)
    out = env.reset()
    won, running = np.zeros(400), np.ones(400, bool)
    while running.any():
        env.step(SCRIPTS[script](out.observation, out.action_mask, rng))
        won[running] = out.metrics[running, 0]
        running &= ~(out.terminated | out.truncated)
    assert won.mean() == pytest.approx(win_rate, rel=0.15)


def test_a_saved_state_continues_exactly():
    def carry_on(env):
        for _ in range(130):
            env.step(SCRIPTS["focus"](env.out.observation, env.out.action_mask, None))
        return env.out

    first, second = EnvMaker("smax")(3, 0), EnvMaker("smax")(3, 1)
    first.reset()
    carry_on(first)
    second.set_state(first.get_state())
    np.testing.assert_equal(tuple(carry_on(first)), tuple(carry_on(second)))


@pytest.mark.parametrize("name", ["2s3z", "5m_vs_6m"])
def test_pettingzoo_accepts(name):
    parallel_api_test(parallel_env("smax", map=name), num_cycles=300)
    parallel_seed_test(lambda: parallel_env("smax", map=name))


def test_the_living_are_drawn_in_their_colours():
    frame = battle({STALKER: (8, 24), ENEMY_ZEALOT: (24, 8)}).render()
    assert [frame[at, at].tolist() for at in (100, 200, 300)] == [[0, 114, 178], [255, 255, 255], [213, 94, 0]]


def test_smacv2_draws_equal_armies_that_face_or_surround_each_other():
    env = EnvMaker("smax", {"map": "smacv2_5_units"})(2000, 0)
    env.reset()
    (kinds, enemy_kinds), (allies, enemies) = np.split(env.world.kind, 2, 1), np.split(env.world.position, 2, 1)
    assert (kinds == enemy_kinds).all()
    assert np.bincount(kinds.ravel()) / kinds.size == pytest.approx([1 / 6] * 6, abs=0.02)
    mirrored = np.abs(enemies * [-1, 1] + [32, 0] - allies).max((1, 2)) < 1e-6
    in_the_middle = [(np.abs(side - 16).max((1, 2)) < 3).mean() for side in (allies, enemies)]
    assert [mirrored.mean(), *in_the_middle] == pytest.approx([0.5, 0.25, 0.25], abs=0.04)
