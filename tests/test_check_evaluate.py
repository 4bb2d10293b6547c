"""The `check` and `evaluate` commands."""

import json
from pathlib import Path

import imageio.v3 as iio
import pytest
from support import cli, refusal
from tiny import untrained_run


def evaluated(*arguments):
    status, out, err = cli("evaluate", *arguments, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        (["user_envs:Masked"], ["3 agents", "Discrete(4)", "Masks       a, b, idle", "qmix", "none found"]),
        (["user_envs:Duel", "team_reward=sum"], ["Team        blue", "paid the sum", "a second for 16 copies"]),
        (["user_envs:Sloppy"], ["100% truncated", "no final observation", "same seed gave different"]),
        (["user_envs:Counting", "env_config.pay=2"], ["of 4 steps", "team 8"]),
        (["box-pushing"], ["masac_lv", "none found"]),
    ],
)
def test_check_describes(arguments, phrases):
    status, out, err = cli("check", *arguments)
    assert status == 0 and all(phrase in out for phrase in phrases), out + err


def test_check_fails_on_what_would_stop_a_run():
    status, out, err = cli("check", "user_envs:Faulty", "env_config.fault=nan")
    assert status == 2 and "2 agents" in out and "step 2" in err and "agent 'b'" in err
    assert "unknown key" in refusal("check", "user_envs:Toy", "step=5")


def test_evaluate_on_a_changed_task():
    run = untrained_run("vdn", "user_envs:Toy", env_config={"length": 4})
    random = {"random_return_mean": 4, "beats_random": False, "same_episodes": True}
    assert evaluated(run) == {"episodes": 2, "return_mean": 4, "episode_length": 4} | random
    assert evaluated(run, "env_config.length=6", "--episodes", 3)["return_mean"] == 6
    assert evaluated(run, "team_reward=sum", "episode_limit=2")["return_mean"] == 4
    assert evaluated(run, "env=user_envs:Faulty")["return_mean"] == 3
    assert "no effect" in refusal("evaluate", run, "training.gamma=0.5")
    assert "trained on 2 observed values" in refusal("evaluate", run, "env=user_envs:Pictures")
    assert "not a run directory" in refusal("evaluate", "nowhere")


def test_evaluate_with_another_number_of_agents_is_refused():
    run = untrained_run("vdn", "user_envs:Toy")
    assert "the policy acts for a, b, but" in refusal("evaluate", run, "env_config.possible_agents=[a, b, c]")


def test_evaluate_against_another_opponent():
    run = untrained_run("vdn", "user_envs:Duel")
    Path("duellists.py").write_text(
        "def meek(observation, mask, rng):\n    return mask.argmax(-1)\n\n"
        "def bold(observation, mask, rng):\n    return mask.sum(-1) - 1\n"
    )
    meek, bold = (evaluated(run, f"teams.blue.script=duellists:{name}") for name in ("meek", "bold"))
    assert meek["return_mean"] - bold["return_mean"] == 2
    scripted = untrained_run("vdn", "user_envs:Duel", "scripted", teams={"blue": {"script": "duellists:meek"}})
    assert evaluated(scripted, f"teams.blue.policy={run}") == evaluated(run)


@pytest.mark.parametrize("name", ["play.gif", "films/play.mp4"])
def test_video_shows_each_step(name):
    run = untrained_run("vdn", "user_envs:Pictures")
    assert evaluated(run, "--video", name, "--episodes", 1)["return_mean"] == 3
    shades = [round(frame.mean() / 60) for frame in iio.imiter(name)]
    assert list(dict.fromkeys(shades)) == [0, 1, 2, 3]


def test_video_refusals():
    run = untrained_run("vdn", "user_envs:Toy")
    assert ".gif or .mp4" in refusal("evaluate", run, "--video", "play.avi")
    assert "could not draw" in refusal("evaluate", run, "--video", "play.gif")
    assert not Path("play.gif").exists()
