"""Self-play, and tournaments between its snapshots."""

import json
from pathlib import Path

import numpy as np
import pytest
import shapes
from gymnasium import spaces
from scipy import stats
from support import build, cli, refusal, succeeds, train
from tiny import small, small_overrides, untrained_run

from rl_service import load_policy
from rl_service.policies import METHODS
from rl_service.reports.ratings import ratings, score
from rl_service.training.weights import checksum, named_arrays

BEST = "toys:best_at_nim"
DUEL = {"env": "toys:Duel", "self_play": True}


def as_json(*arguments):
    status, out, err = cli(*arguments, "--json")
    assert status == 0, err
    return json.loads(out)


@pytest.mark.parametrize("algorithm", ["mappo", "pqn", "qmix"])
def test_it_learns_nim_from_both_seats(algorithm):
    """Whoever starts can win, so half of the games against the best play are the most that can be won."""
    evaluation = {"episodes": 200, "opponents": ["random", BEST]}
    result = train(algorithm, "toys:Nim", 30_000, self_play=True, evaluation=evaluation).evaluate(test=True)
    assert result["against/best_at_nim/win_rate"] == result["against/best_at_nim/loss_rate"] == 0.5
    assert result["against/random/win_rate"] > 0.9 and result["beats_random"] and result["episodes"] == 400


@pytest.mark.slow_but_for_main_algorithms
@pytest.mark.parametrize("algorithm", METHODS)
def test_every_algorithm_plays_itself_and_resumes_exactly(algorithm):
    job = DUEL | {"steps": 160, "training": small(algorithm, num_envs=4)}
    whole, broken = build(algorithm, **job), build(algorithm, **job)
    for step in range(5):
        if step == 3:
            broken = type(broken).from_checkpoint(broken.save_to_path("checkpoint"))
        whole.training_step(), broken.training_step()
    assert len(whole.rounds.snapshots.kept) == 5
    assert checksum(named_arrays(whole.rounds.actors)) == checksum(named_arrays(broken.rounds.actors))


def test_only_the_present_policy_is_learned_from_and_it_meets_earlier_ones():
    settings = small("vdn", num_envs=4, exploration_start=0, exploration_end=0, recurrent=False, warmup_steps=999)
    algorithm = build("vdn", **DUEL, steps=10**6, training=settings)
    last_bias = algorithm.rounds.actors["left"].network.network.body.rest[-1].bias.data
    last_bias[:, 0] = 100
    algorithm.training_step()  # its snapshot always plays 0
    last_bias[:, 1] = 200
    algorithm.training_step()
    rows = algorithm.rounds.sample.fragments["left"].now
    assert rows.valid.shape[1] == 6 and rows.state.shape[-1] == 0 and (rows.action[:, rows.valid] == 1).all()
    # The left seat in copies 0, 1 and 2, then the right one in 0, 2 and 3. The higher number wins.
    assert rows.team_reward.amax(0).tolist() == [0, 1, 0, 0, 0, 1]


def test_a_run_keeps_snapshots_and_is_evaluated_from_either_seat():
    job = ["algorithm=mappo", "env=classic/tictactoe_v3", "self_play=true", "steps=64", *small_overrides("mappo")]
    succeeds("train", *job, "evaluation.every=32", "evaluation.episodes=6", "--out", "run")
    assert as_json("evaluate", "run") == json.loads(Path("run/result.json").read_text())["evaluation"]
    for scripted in ("player_1", "player_2"):
        assert f"{scripted}/return_mean" in as_json("evaluate", "run", f"teams.{scripted}.script=random")
    first, second = load_policy("run").actors.values()
    assert checksum(named_arrays({"": first})) == checksum(named_arrays({"": second}))
    snapshots = sorted(Path("run/snapshots").iterdir())
    result = as_json("tournament", *snapshots[-2:], "random", "--episodes", 8)
    assert result["opening"] == 2 and not any(each["alike"] for each in result["pairings"])
    assert {*result["ratings"]} == {snapshots[-2].stem, snapshots[-1].stem, "random"}
    assert "One game was played over and over" in succeeds("tournament", *snapshots[-2:], "--opening", 0)


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (["env=spread", "self_play=true"], "no other team has the spaces of team"),
        (["env=toys:Nim", "self_play=true", "teams.south.script=random"], "no other team has the spaces of north"),
        (["env=toys:Nim", f"evaluation.opponents={BEST}"], "is for self_play"),
        (["env=toys:Nim", "self_play=true", "evaluation.opponents=nowhere"], "there is no saved policy"),
    ],
)
def test_what_cannot_be_self_play_is_refused(job, message):
    assert message in refusal("train", "algorithm=mappo", *job)


def test_choices_are_made_as_one_if_a_saved_opponent_makes_them_so():
    def make():
        return shapes.Lamps(does=spaces.MultiDiscrete([4, 4, 4]), mark=lambda *_: 0)

    job = {"self_play": True, "teams": {agent: {"agents": agent} for agent in make().possible_agents}}
    build("mappo", make, joint_actions=64, **job).save_to_path("earlier")
    algorithm = build("mappo", make, evaluation={"opponents": "earlier", "episodes": 2}, **job)
    assert algorithm.plan.record["joint_actions"] == 64 and "against/earlier/win_rate" in algorithm.evaluate()


def test_a_tournament_counts_both_seats():
    run = untrained_run("mappo", "toys:Nim", teams={"south": {"script": "random"}})
    result = as_json("tournament", BEST, "random", run, "--episodes", 300)
    against_random = result["pairings"][0]
    # Going first it always wins. Going second, it loses only to three best moves in a row.
    assert against_random["losses"] / 300 == pytest.approx(0.19, abs=0.08) and not against_random["draws"]
    assert against_random["wins"] + against_random["losses"] == 600
    assert against_random["return_mean"] == -against_random["opponent_return_mean"]
    assert next(iter(result["ratings"])) == "best_at_nim"


def test_unlike_teams_are_compared_role_by_role():
    runs = [untrained_run("mappo", "predator_prey", name, teams={"prey": {"algorithm": "mappo"}}) for name in "ab"]
    (pairing,) = as_json("tournament", *runs, "--episodes", 20)["pairings"]
    assert pairing["return_mean"] == pytest.approx(pairing["opponent_return_mean"])
    assert pairing["score"]["low"] < 0.5 < pairing["score"]["high"]


def test_bad_tournaments_are_refused():
    lone = (untrained_run("mappo", "spread") / "policy.safetensors").copy("lone.safetensors")
    assert "2 to 100 players" in refusal("tournament", "run")
    assert "needs opposed teams" in refusal("tournament", "run", "random")
    assert "there is no run or policy file at rnu" in refusal("tournament", "rnu", "random")
    assert "name the task" in refusal("tournament", lone, "random")
    assert "would both be called random" in refusal("tournament", "random", "random", "env=toys:Nim")


def test_scores_and_ratings_agree_with_their_definitions():
    assert score(7, 0, 13)[1:] == pytest.approx(tuple(stats.binomtest(7, 20).proportion_ci()))
    assert score(0, 10, 0).value == 0.5 and score(5, 0, 0).high == 1
    elo, games = {"a": 200, "b": 0, "c": -200}, 10**5
    chance = {(x, y): 1 / (1 + 10 ** ((elo[y] - elo[x]) / 400)) for x, y in ("ab", "ac", "bc")}
    rated = ratings({pair: (round(p * games), 0, round((1 - p) * games)) for pair, p in chance.items()})
    for name, rating in rated.items():
        assert rating.value == pytest.approx(elo[name], abs=0.1) and 0 < rating.high - rating.low < 5
    assert np.isfinite(ratings({("a", "b"): (10, 0, 0)})["a"]).all()
