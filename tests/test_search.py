"""Optuna searches: one score for each setting, equal budgets, a confirmed winner, and kills."""

import math
from collections import Counter
from pathlib import Path

import optuna
import pytest
from support import cli, launch, refusal, wait_for
from sweeping import TINY, family, finished, kill_driver, learned, new_store, statuses, sweep_here, trials

from rl_service.jobs.files import flattened, read_job
from rl_service.jobs.resolve import make_plan
from rl_service.policies import METHODS
from rl_service.sweeps.space import default_space, extremes
from rl_service.sweeps.trial import Outcome

SEARCH = ("env=matrix_game", "search.space.training.gamma={uniform: [0, 1]}", *TINY)
VDN = (*SEARCH, "algorithm=vdn", "--out", "search")


def records(name="vdn"):
    return optuna.load_study(study_name=name, storage=f"sqlite:///{Path('search/optuna.db').resolve()}").trials


def gamma(trial):
    return trial.planned.job["training"]["gamma"]


def noisy(trial):
    """Best at γ = 0.3. The seeds that score a setting are off by 0, 3 and 6."""
    figure = 3 * (trial.seed % 1000) - abs(gamma(trial) - 0.3)
    return Outcome("paused" if trial.pause_at else "finished", {"return_mean": figure})


def test_optuna_is_told_one_mean_for_each_setting_and_the_winner_runs_on_fresh_seeds():
    (status, out, _), ran = sweep_here(*VDN, "search.trials=12", "search.seeds=3", "seeds=2", outcome=noisy)
    assert (status, len(records()), len(ran)) == (0, 12, 12 * 3 + 2)
    for record in records():
        assert record.value == pytest.approx(3 - abs(record.params["training.gamma"] - 0.3))
    best = max(records(), key=lambda record: record.value).params["training.gamma"]
    assert abs(best - 0.3) < 0.05
    assert [(trial.role, trial.seed, gamma(trial)) for trial in ran[-2:]] == [("confirmation", s, best) for s in (0, 1)]
    assert not {trial.seed for trial in ran[:-2]} & {0, 1}
    assert read_job(Path("search/winner.yaml"))["training"]["gamma"] == best
    assert f"return_mean {1.5 - abs(best - 0.3):.4g}" in out


@pytest.mark.parametrize("algorithm", METHODS)
def test_each_algorithm_has_a_space_around_its_defaults(algorithm):
    job = {"algorithm": algorithm, "env": "spread"}
    resolved = make_plan(job).record
    space = default_space(job, resolved)
    assert len(space) >= 4 and "training.gamma" not in default_space(["training.gamma"], resolved)
    for key, part in space.items():
        assert part.values[0] <= flattened(resolved)[key] <= part.values[1]
    for point in extremes(space):
        make_plan(job | {"training": {key.removeprefix("training."): value for key, value in point.items()}})


def test_one_line_tries_the_default_first_and_shows_it_beside_the_winner():
    line = ("algorithm=vdn", "env=matrix_game", "search.trials=6", "seeds=2", "--out", "search")
    (status, out, _), ran = sweep_here(*line, outcome=noisy)
    default = make_plan({"algorithm": "vdn", "env": "matrix_game"}).record["training"]
    assert status == 0 and ran[0].planned.job["training"] == default and "Finished 16 of 16" in out
    winner = read_job(Path("search/winner.yaml"))["training"]["gamma"]
    assert [(trial.seed, gamma(trial)) for trial in ran[-4:]] == [(s, g) for g in (winner, 0.99) for s in (0, 1)]
    assert winner < 0.99 and "vdn default" in out


def test_a_default_that_wins_is_confirmed_once():
    def default_is_best(trial):
        return Outcome("finished", {"return_mean": float(gamma(trial) == 0.99)})

    line = ("algorithm=vdn", "env=matrix_game", "--out", "search")
    assert "Finished 12 of 12" in sweep_here(*line, "search.trials=3", outcome=default_is_best)[0].out
    sweep_here(*line, "search.trials=4", outcome=default_is_best)
    assert [record.value for record in records()] == [1, 0, 0, 0]


def test_a_lead_within_the_noise_does_not_replace_the_default():
    def one_lucky_seed(trial):
        figures = {"1": [9, -1, -1], "2": [1.1, 0.9, 1]}.get(trial.path.split("/")[2], [0, 0, 0])
        return Outcome("finished", {"return_mean": figures[trial.seed % 1000]})

    line = ("algorithm=vdn", "env=matrix_game", "--out", "search")
    assert sweep_here(*line, "search.trials=2", outcome=one_lucky_seed)[1][-1].path == "confirmation/vdn/0/seed-2"
    sweep_here(*line, "search.trials=3", outcome=one_lucky_seed)
    assert read_job(Path("search/winner.yaml"))["training"]["gamma"] == records()[2].params["training.gamma"]


def test_a_setting_with_a_failed_seed_cannot_win_and_is_tried_again():
    def fragile(trial):
        return Outcome("failed", error="diverged") if trial.path.endswith("/1/seed-1000000") else noisy(trial)

    (status, _, err), ran = sweep_here(*VDN, "search.trials=3", outcome=fragile)
    assert status == 1 and "search/vdn/1/seed-1000000): diverged" in err
    assert [record.state.name for record in records()] == ["COMPLETE", "FAIL", "COMPLETE"]
    assert gamma(ran[-1]) != records()[1].params["training.gamma"]
    (status, _, _), ran = sweep_here(*VDN, "search.trials=3", outcome=noisy)
    assert status == 0 and {trial.path.split("/")[2] for trial in ran if trial.role == "search"} == {"1"}
    assert (records()[3].state.name, records()[3].params) == ("COMPLETE", records()[1].params)


def test_a_seed_with_no_figure_counts_as_the_worst():
    def sometimes_lost(trial):
        lost = trial.path.endswith("/0/seed-1000001")
        return Outcome(
            "finished", {"return_mean": 0, "steps_to_target": None if lost else int(trial.path.split("/")[2])}
        )

    box = ("algorithm=masac", "env=box_pushing", SEARCH[1], "search.metric=steps_to_target", "search.trials=3")
    _, ran = sweep_here(*box, "--out", "search", outcome=sometimes_lost)
    assert [record.value for record in records("masac")] == [math.inf, 1, 2]
    assert ran[-1].path.startswith("confirmation/masac/1/")


def test_each_algorithm_gets_the_same_budget_in_its_own_space():
    own = (
        "per_algorithm.qmix.search.space={env_config.payoff: {choice: [[[1]], [[2]]]}, training.window: {int: [1, 3]}}"
    )
    job = (*SEARCH, "grid.algorithm=[vdn, qmix]", own, "search.trials=4", "seeds=2", "--out", "search")
    (status, _, err), ran = sweep_here(*job, outcome=noisy)
    assert status == 0, err
    assert set(Counter((t.setting["algorithm"], t.role) for t in ran if t.role == "search").values()) == {8}
    assert [len(records(name)[0].params) for name in ("vdn", "qmix")] == [1, 3]
    assert read_job(Path("search/winner-qmix.yaml"))["env_config"]["payoff"] in ([[1]], [[2]])


def test_one_setting_is_scored_over_unlike_tasks():
    def by_task(trial):
        """The first task's best γ is 0.2. The second's is 0.8, and its units are a hundred times smaller."""
        first = trial.planned.job["env"] == "matrix_game"
        return Outcome(
            "finished", {"return_mean": -((gamma(trial) - 0.2) ** 2) if first else -100 * (gamma(trial) - 0.8) ** 2}
        )

    tasks = "search.tasks=[{env: matrix_game, score: [-1, 0]}, {env: spread, steps: 77, score: [-100, 0]}]"
    job = ("algorithm=vdn", SEARCH[1], tasks, "search.trials=10", "search.seeds=2", "seeds=1", "--out", "search")
    (status, _, err), ran = sweep_here(*job, outcome=by_task)
    assert (status, len(ran), len({trial.path for trial in ran})) == (0, 42, 42), err
    for record in records():
        own = record.params["training.gamma"]
        assert record.value == pytest.approx(1 - ((own - 0.2) ** 2 + (own - 0.8) ** 2) / 2)
    assert [(trial.role, trial.steps) for trial in ran[-2:]] == [("confirmation", 20_000), ("confirmation", 77)]
    assert abs(read_job(Path("search/winner.yaml"))["training"]["gamma"] - 0.5) < 0.1
    assert "two different numbers" in refusal("sweep", *job[:2], "search.tasks=[{env: spread}]")
    assert "training.gamma is not a task's" in refusal(
        "sweep", *job[:2], "search.tasks=[{env: spread, training: {gamma: 1}, score: [0, 1]}]"
    )


def test_early_stopping_drops_whole_settings_by_their_mean():
    _, ran = sweep_here(*VDN, "search.trials=8", "search.early_stopping=true", "steps=1000", outcome=noisy)
    states = [record.state.name for record in records()]
    assert set(states) == {"COMPLETE", "PRUNED"}
    for record in records():
        legs = Counter(trial.pause_at for trial in ran if trial.path.startswith(f"search/vdn/{record.number}/"))
        assert set(legs.values()) == {3} and list(legs) == [250, 500, None][: len(legs)]
        assert (None in legs) == (record.state.name == "COMPLETE")
    assert states[min(records(), key=lambda record: abs(record.params["training.gamma"] - 0.3)).number] == "COMPLETE"


def test_more_trials_draw_new_settings_and_a_new_winner_supersedes_the_old():
    def later_is_better(trial):
        return Outcome("finished", {"return_mean": int(trial.path.split("/")[2])})

    sweep_here(*VDN, "search.trials=2", "seeds=2", outcome=later_is_better)
    _, ran = sweep_here(*VDN, "search.trials=4", "seeds=3", outcome=later_is_better)
    assert len({record.params["training.gamma"] for record in records()}) == 4
    assert Counter(trial.role for trial in ran) == {"search": 2 * 2, "confirmation": 3}
    assert {trial["path"].split("/")[2] for trial in trials("search", "confirmation")} == {"3"}
    assert "search.trials is 3" in refusal("sweep", *VDN, "search.trials=3", "seeds=3")
    assert "search.aggregate" in refusal("sweep", *VDN, "search.trials=4", "seeds=3", "search.aggregate=median")


@pytest.mark.slow
def test_a_killed_search_does_every_trial_once():
    job = (*VDN, "search.trials=4", "seeds=2", "search.early_stopping=true", "steps=1024", "evaluation.every=256")
    new_store()
    process = launch("sweep", *job)
    wait_for(lambda: finished("search"), process)
    kill_driver(process)
    before, drawn = finished("search"), [record.params for record in records()]
    assert "RUNNING" in [record.state.name for record in records()]

    assert sweep_here(*job)[0].status == 0
    assert [record.params for record in records()][: len(drawn)] == drawn and len(records()) == 4
    assert {record.state.name for record in records()} <= {"COMPLETE", "PRUNED"}
    assert before.items() <= finished("search").items()
    _, parent, children = family("search")
    assert sorted(run.data.tags["trial"] for run in children) == sorted(trial["path"] for trial in trials("search"))
    assert len(children) == 4 * 2 + 2 and "RUNNING" not in statuses([parent, *children])
    assert sweep_here(*job)[1] == []

    # The winner's file trains as the winner did, and its pauses for early stopping changed nothing.
    winner = Path("search", trials("search", "confirmation")[0]["path"].replace("confirmation", "search")).parent
    assert cli("train", "search/winner.yaml", "seed=1000000", "--out", "alone").status == 0
    assert learned("alone") == learned(winner / "seed-1000000")
