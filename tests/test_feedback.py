"""A run tells its user whether it worked."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import cli, mlflow_runs, refusal, train
from sweeping import sweep_here
from tiny import small_overrides

from rl_service.envs.outside.infos import MAX_NAMES, InfoLedger
from rl_service.runs.metrics import read_rows
from rl_service.training.evaluation import clearly_above

QUIZ = ("env=quizzes:Quiz", "teams.team.agents='*'")


def result():
    return json.loads(Path("run/result.json").read_text())


def test_a_run_that_learns_reports_random_play_diagnostics_and_the_environments_figures():
    status, out, err = cli("train", "algorithm=mappo", *QUIZ, "steps=5000", "--out", "run")
    assert status == 0 and "The policy" not in out, err
    figures, last_row = result()["evaluation"], read_rows(Path("run/metrics.csv"))[-1]
    assert figures["random_return_mean"] == pytest.approx(10 / 3, abs=0.6) and figures["beats_random"] is True
    assert {name: value for name, value in figures.items() if name.startswith("info/")} == {
        "info/asked": 10, "info/asked_mean": 5.5, "info/marks": 10, "info/marks_mean": 10,
        "info/won": 1, "info/won_mean": 1,
    }  # fmt: skip
    assert result()["updates"] == last_row["updates"] > 0
    assert last_row["training/info/marks"] == last_row["training/return_mean"]
    assert last_row.keys() >= {
        "evaluation/info/won", "actor/approximate_kl", "actor/clip_fraction", "actor/entropy", "gradient_norm/actor",
        "critic/explained_variance", "critic/td_error", "critic/value", "critic/realised_return",
    }  # fmt: skip
    assert json.loads(cli("evaluate", "run", "--json").out) == figures
    (tracked,) = mlflow_runs()[1]
    assert tracked.data.metrics["final/info/won"] == tracked.data.metrics["evaluation/info/won"] == 1
    assert cli("report", "run", "--out", "report").status == 0
    assert "info/won" in Path("report/report.html").read_text()


def test_a_run_that_does_not_learn_says_so():
    unpaid = ("algorithm=vdn", *QUIZ, "env_config.scale=0", "steps=64", *small_overrides("vdn"))
    for out in (cli("train", *unpaid, "--out", "run").out, cli("evaluate", "run").out):
        assert out.splitlines()[-1].startswith("The policy is no better than random play: its return is 0 against 0")
    assert "2 no better than random play" in sweep_here(*unpaid, "seeds=2", "--out", "sweep")[0].out


def test_a_run_that_ends_in_its_warm_up_says_so():
    brief = ("algorithm=mrrc", *QUIZ, "steps=200")
    assert cli("train", *brief, "--out", "run").out.splitlines()[-1].startswith("The policy was never updated")
    assert result()["updates"] == 0
    assert "1 never updated" in sweep_here(*brief, "--out", "sweep")[0].out


def test_luck_is_seldom_taken_for_a_lead():
    returns = np.random.default_rng(0).normal(size=(1000, 2, 32))
    assert 10 < sum(clearly_above(*pair) for pair in returns) < 40  # 2.5% by Student's t
    assert sum(clearly_above(first + 1, second) for first, second in returns) > 950


def test_the_critics_value_is_in_the_users_units():
    settings = {"gamma": 0.5, "previous_action": False}
    trained = train("mappo", "quizzes:Quiz", 6000, env_config={"scale": 1e4, "offset": 1e6}, training=settings)
    trained.rounds.learners.first("report")
    trained.training_step()
    report = trained.rounds.learners.first("report")["team"]
    assert report["critic/realised_return"] == pytest.approx(1.8 * 1.01e6, rel=0.02)
    assert report["critic/value"] == pytest.approx(report["critic/realised_return"], rel=0.002)


def test_a_search_can_be_scored_by_an_info_figure():
    search = ("algorithm=vdn", *QUIZ, "steps=32", "search.space.training.gamma={uniform: [0, 1]}", "search.trials=1")
    assert "'info/marks'?" in refusal("sweep", *search, "search.metric=info/mark")
    (status, out, _), _ = sweep_here(*search, "seeds=1", "search.metric=info/asked", "--out", "search")
    assert status == 0 and "info/asked 10" in out


def test_info_as_people_write_it():
    ledger = InfoLedger()
    ledger.note(0, 0, {"level": 3}, stepped=False)
    odd = {"cost ($)": np.float32(2), "kpi": {"late": np.array(True)}, "..": 1, "gap": np.nan, "path": np.zeros(3)}
    ledger.note(0, 0, odd, stepped=True)
    ledger.note(0, 1, {"cost ($)": 4}, stepped=True)
    ledger.note(0, 2, {"cost ($)": 99, "rival": 1}, stepped=True)
    lasts = {name: value for name, value in ledger.figures(0, [0, 1]).items() if not name.endswith("_mean")}
    assert lasts == {"info/level": 3, "info/cost ___": 3, "info/kpi/late": 1, "info/_": 1}
    ledger.note(0, 0, dict.fromkeys(range(1000), 1), stepped=True)
    assert len(ledger.figures(0, [0, 1, 2])) == 2 * MAX_NAMES - 1
