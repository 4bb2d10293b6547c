"""The adapter to StarCraft II, on a stand-in for the package and the game."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import psutil
import pytest
import smac_stand_in
from support import TESTS, refusal, train

from rl_service.envs import EnvMaker, parallel_env
from rl_service.helpers.errors import InputError, TrainingError
from rl_service.jobs.schema import Job
from rl_service.jobs.stage import set_stage
from rl_service.policies.actors import Mode
from rl_service.training.evaluation import Evaluator
from rl_service.training.randomness import Purpose
from rl_service.training.rollout import Rollout
from rl_service.training.scripts import ScriptedActor

NOTHING, STOP, MOVE, FIRST, SECOND = 0, 1, 2, 6, 7
POINT = 20 / 280  # the best return is 20, for 60 health, two kills at 10 and a win at 200


@pytest.fixture(autouse=True)
def game(tmp_path, monkeypatch):
    """The stand-in game's directory."""
    smac_stand_in.install(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'site'}{os.pathsep}{TESTS}")
    monkeypatch.setenv("SC2PATH", str(tmp_path / "site/game"))
    return tmp_path / "site/game"


@pytest.fixture
def env():
    with closing(EnvMaker("smac")(1, 0)) as env:
        env.reset()
        yield env


def step(env, *actions):
    return env.step(np.array(actions).reshape(env.copies, 2))


def win(env):
    """The return of a battle that is fought well."""
    orders = [(FIRST, FIRST), (FIRST, SECOND), (SECOND, SECOND)]
    return sum(step(env, *actions).team_reward[0, 0] for actions in orders)


def launches(game):
    """(process, game's process, seed, difficulty) of each game so far."""
    return [line.split() for line in (game / "launches").read_text().splitlines()]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def all_ended(game):
    for pid in (int(pid) for launch in launches(game) for pid in launch[:2]):
        with suppress(psutil.NoSuchProcess):
            if psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def attack(observation, mask, rng):
    return SECOND - mask[..., ::-1].argmax(-1)


def test_games_launch_on_reset_with_their_own_seeds(game):
    with closing(EnvMaker("smac", {"difficulty": 10})(2, 0)) as env:
        everyone = env.spec.everyone
        assert (everyone.size, everyone.observation_size, everyone.action_size, env.spec.state_size) == (2, 3, 8, 4)
        assert not (game / "launches").exists()
        env.reset()
        assert env.get_state() is None
        first, second = launches(game)
        assert first[2] != second[2] and first[3] == second[3] == "A"
    assert all_ended(game)


def test_damage_and_kills_are_shared_among_the_attackers(env):
    assert step(env, FIRST, STOP).individual_reward[0] == pytest.approx([10 * POINT, 0])
    assert step(env, FIRST, FIRST).individual_reward[0] == pytest.approx([15 * POINT, 15 * POINT])
    assert env.out.team_reward[0, 0] == pytest.approx(30 * POINT)
    assert env.out.state[0].tolist() == [1, 1, 0, 1] and not env.out.action_mask[0, :, FIRST].any()


def test_a_win_a_timeout_and_a_loss_in_one_game(env, game):
    out, first_frame = env.out, env.render()
    assert win(env) == pytest.approx(20)
    assert (out.terminated[0], out.truncated[0], out.metrics[0, 0]) == (True, False, 1)
    assert (env.render() != first_frame).any()

    for _ in range(1 + smac_stand_in.LIMIT):
        step(env, STOP, STOP)
    assert (out.terminated[0], out.truncated[0], out.metrics[0, 0]) == (False, True, 0)
    assert out.alive.all() and out.observation.all()

    for _ in range(1 + 2):
        step(env, MOVE, STOP)
    assert out.alive[0].tolist() == [False, True] and not out.terminated[0]
    assert not out.observation[0, 0].any() and np.flatnonzero(out.action_mask[0, 0]).tolist() == [NOTHING]
    with pytest.raises(InputError, match="masked"):
        step(env, STOP, STOP)
    for _ in range(2):
        step(env, NOTHING, MOVE)
    assert (out.terminated[0], out.truncated[0], out.metrics[0, 0]) == (True, False, 0)
    assert len(launches(game)) == 1


@pytest.mark.parametrize("mishap", ["crash", "kill", "crash in reset", "early reset"])
def test_a_fresh_game_takes_over(env, game, mishap):
    step(env, FIRST, MOVE)
    if mishap == "kill":
        psutil.Process(int(launches(game)[0][0])).kill()
    else:
        (game / mishap).touch()
    out = env.reset() if "reset" in mishap else step(env, FIRST, MOVE)
    assert not (out.terminated[0] or out.truncated[0] or out.elapsed[0] or out.team_reward.any())
    assert out.state.min() == 1
    assert len(launches(game)) == (3 if mishap == "crash in reset" else 2)
    assert win(env) == pytest.approx(20)
    env.close()
    wait_until(lambda: all_ended(game))


def attackers():
    stage = replace(set_stage(Job(algorithm="qmix", env="smac")), evaluation_copies=1)
    return stage, {"team": ScriptedActor(stage.teams[0].spec, attack)}


def test_a_crash_is_not_learned_from(game):
    rollout = Rollout(*attackers(), ["team"], 1, np.random.SeedSequence(0))
    with closing(rollout.match.env):
        rollout.sample(1)
        (game / "crash").touch()
        sample = rollout.sample(5)
    steps = sample.fragments["team"].now
    assert steps.valid[:, 0].tolist() == [False, True, True, True, True]
    assert steps.starts[:, 0].tolist() == [False, True, False, False, False]
    assert steps.terminated[:, 0].tolist() == [False, False, False, False, True]
    assert sample.scores.tolist() == [pytest.approx([20, 4, 1])]


def test_a_crash_is_not_scored(game):
    def crash_once(match):
        if match.out.elapsed[0] == 2 and len(launches(game)) == 1:
            (game / "crash").touch()

    stage, actors = attackers()
    scores = Evaluator(stage, 0).play(actors, 2, Purpose.TEST, Mode.GREEDY, crash_once).means
    assert scores == pytest.approx({"return_mean": 20, "episode_length": 4, "win_rate": 1})
    assert len(launches(game)) == 2


def test_pettingzoo_sees_a_crash_as_truncation(game):
    with closing(parallel_env("smac")) as env:
        env.reset()
        (game / "crash").touch()
        _, _, terminated, truncated, infos = env.step(dict.fromkeys(env.agents, FIRST))
    assert not any(terminated.values()) and all(truncated.values()) and "win_rate" not in infos["ally_0"]


def test_a_game_that_never_starts_ends_the_run(game):
    (game / "broken").touch()
    with pytest.raises(TrainingError, match=r"5 times in a row.*Failed to connect"):
        EnvMaker("smac")(1, 0).reset()


def test_a_stuck_game_dies_with_its_parent(game):
    (game / "hang").touch()
    code = "from rl_service.envs import EnvMaker; env = EnvMaker('smac')(1, 0); env.step(env.reset().alive.astype(int))"
    with subprocess.Popen([sys.executable, "-c", code]) as parent:
        wait_until(lambda: not (game / "hang").exists())
        parent.kill()
    wait_until(lambda: all_ended(game))


@pytest.mark.parametrize(
    ("removed", "map_name", "message"),
    [
        ("smac", "2s3z", "oxwhirl/smac is not installed"),
        ("smac/env", "2s3z", "AutoML"),
        ("pysc2", "2s3z", "needs the module 'pysc2'"),
        ("game", "2s3z", "set SC2PATH"),
        ("", "3s5z", "unpack SMAC_Maps.zip"),
        ("", "2s4z", "one of 2s3z, 3s5z"),
    ],
)
def test_what_is_missing_is_named(removed, map_name, message):
    if removed in ("smac", "pysc2") and find_spec(removed):
        pytest.skip("the real package is installed")
    if removed:
        shutil.rmtree(Path("site", removed))
    Path("job.yaml").write_text(f"{{algorithm: qmix, env: smac, env_config: {{map: {map_name}}}}}")
    assert message in refusal("train", "job.yaml")


def test_training_learns_to_win_despite_a_crash(game):
    (game / "crash").touch()
    training = {"num_envs": 2, "rollout_length": 32, "window": 8, "actor_lr": 0.01}
    algorithm = train("mappo", "smac", 1000, training=training)
    result = algorithm.evaluate()
    algorithm.stop()
    assert result["win_rate"] == 1
    assert not (game / "crash").exists() and all_ended(game)
