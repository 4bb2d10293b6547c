"""From a sweep's job file to its settings, and what is refused on the way."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import cli, refusal

from rl_service import InputError
from rl_service.jobs.files import load_job, parse_overrides
from rl_service.rllib.capacity import check_fits
from rl_service.sweeps.grid import parse_grid
from rl_service.sweeps.reservations import bundles, least_memory
from rl_service.sweeps.trial import Planned

JOB = """
env: box_pushing
training: {gamma: 0.9, batch_size: 64}
seeds: 2
grid:
  algorithm: [MASAC-LV, masac, noisy]
  training.gamma: [0.8, 0.95]
per_algorithm:
  masac_lv: {training: {lambda2: 0.7, batch_size: 32, gamma: 0.5}}
  noisy: {algorithm: masac_lv, training: {noise_latent: true}}
"""
SEARCH = "search.space.training.gamma={uniform: [0.5, 0.9]}"


def grid_of(*overrides, job=JOB):
    Path("job.yaml").write_text(job)
    return parse_grid(load_job(["job.yaml", *overrides]), parse_overrides(overrides))


def jobs(*overrides, job=JOB):
    return {cell.label: cell.job for cell in grid_of(*overrides, job=job).cells}


def test_the_grid_lies_over_per_algorithm_settings_and_those_over_the_file():
    found = jobs()
    assert list(found) == [f"{name} gamma={gamma}" for name in ("masac_lv", "masac", "noisy") for gamma in (0.8, 0.95)]
    assert found["masac gamma=0.8"]["training"] == {"gamma": 0.8, "batch_size": 64}
    assert found["masac_lv gamma=0.95"]["training"] == {"gamma": 0.95, "batch_size": 32, "lambda2": 0.7}
    assert found["noisy gamma=0.8"] == {
        "algorithm": "masac_lv",
        "env": "box_pushing",
        "training": {"gamma": 0.8, "batch_size": 32, "lambda2": 0.7, "noise_latent": True},
    }


def test_the_command_line_beats_everything_and_pins_an_axis():
    cells = grid_of("training.gamma=0.1", "training.batch_size=5").cells
    assert [cell.setting for cell in cells] == [{"algorithm": name} for name in ("masac_lv", "masac", "noisy")]
    assert {(cell.job["training"]["gamma"], cell.job["training"]["batch_size"]) for cell in cells} == {(0.1, 5)}
    assert [job["training"]["noise_latent"] for job in jobs("algorithm=noisy").values()] == [True, True]
    assert list(jobs("grid.algorithm=[masac]", "grid.training.gamma=[0.3]")) == ["masac"]
    assert jobs("algorithm=masac", "grid.training.gamma=null")["masac"]["training"]["gamma"] == 0.9


def test_linked_values_vary_together():
    sizes = "algorithm: vdn\nenv: x\ngrid: {env_config: [{a: 1, b: 1}, {a: 1, b: 2}, {a: 2, b: 2}]}"
    assert list(jobs(job=sizes)) == ["a=1 b=1", "a=1 b=2", "a=2 b=2"]
    assert [job["env_config"] for job in jobs("env_config.b=7", job=sizes).values()] == [
        {"a": 1, "b": 7},
        {"a": 2, "b": 7},
    ]
    tasks = "algorithm: vdn\ngrid: {cases: [{env: spread, steps: 10}, {env: smax, env_config: {map: 3s5z}}]}"
    assert list(jobs(job=tasks)) == ["spread steps=10", "smax map=3s5z"]


def test_an_algorithm_may_have_an_axis_of_its_own():
    own = ("grid.training.gamma=null", "per_algorithm.masac_lv.grid.training.lambda2=[0, 1]")
    assert list(jobs(*own, "grid.algorithm=[masac_lv, masac]")) == ["masac_lv lambda2=0", "masac_lv lambda2=1", "masac"]


@pytest.mark.parametrize(
    ("overrides", "seeds"),
    [((), [0, 1]), (["seed=100"], [100, 101]), (["seeds=[7, 3]"], [7, 3]), (["seeds=null", "grid.seed=[4]"], [4])],
)
def test_seeds(overrides, seeds):
    assert grid_of(*overrides).seeds == seeds


@given(st.lists(st.text("aA./<&=_ \\é", max_size=70), min_size=2, max_size=6, unique=True))
def test_any_values_get_folders_of_their_own_inside_the_sweep(values):
    cells = parse_grid({"algorithm": "vdn", "env": "x", "grid": {"env_config.name": values}}, {}).cells
    assert [cell.label for cell in cells] == [f"name={value}" for value in values]
    assert len({cell.folder.lower() for cell in cells}) == len(values)
    assert all(Path(cell.folder).parts == (cell.folder,) and cell.folder[0] != "." for cell in cells)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["gird=2"], "did you mean 'grid'"),
        (["seeds=0"], "seeds should be"),
        (["seeds=true"], "seeds should be"),
        (["seeds=[1, 1]"], "repeated"),
        (["seeds=1000000000000"], "at most 20,000"),
        ([f"grid.training.{key}={list(range(100))}" for key in "abcde"], "at most 20,000"),
        (["grid=3"], "grid should be a mapping"),
        (["grid.training.gamma=0.5"], "grid.training.gamma should be a list"),
        (["grid.training.gama=[0.1, 0.2]"], "did you mean 'gamma'"),
        (["grid.training.gamma=[0.5, 2]"], "(in the setting 'masac_lv gamma=2')"),
        (["grid.algorithm=[masac, qmix]"], "qmix needs discrete actions"),
        (["per_algorithm.masak.steps=5"], "did you mean 'masac'"),
        (["per_algorithm.masac.seed=5"], "same seeds"),
        (["training.replay_size=100_000_000_000"], "training.replay_size"),
        (["grid.training.gamma=null", SEARCH, "training.gamma=0.5"], "nothing is left to search"),
        ([SEARCH], "both `grid` and `search.space`"),
        (["grid.training.gamma=null", SEARCH, "search.metric=success"], "did you mean 'success_rate'"),
        (["grid.training.gamma=null", SEARCH, "per_algorithm.masac.search.trials=3"], "same budget"),
        (["grid.training.gamma=null", SEARCH, "seeds=[1000001]"], "fresh"),
        (["search.space.training.tau={uniform: [0, 1]}"], "training.tau"),
        (["search.space.training.tau={loguniform: [0, 1]}"], "above 0"),
        (["search.space.training.tau={normal: [0, 1]}"], "give a range"),
        (["search.space.steps={int: [1, 5]}"], "cannot be searched"),
    ],
)
def test_bad_sweeps_are_refused_before_anything_is_made(overrides, message):
    Path("job.yaml").write_text(JOB)
    assert message in refusal("sweep", "job.yaml", *overrides)
    assert [path.name for path in Path().iterdir()] == ["job.yaml"]


def test_a_dry_run_counts_and_writes_nothing():
    Path("job.yaml").write_text(JOB)
    status, out, _ = cli("sweep", "job.yaml", "steps=1000", "seeds=100", "--dry-run", "--out", "sweep")
    assert status == 0 and "Trials: 600 " in out and "Steps: 600,000 " in out and "GB of replay" in out
    assert not Path("sweep").exists()


def test_a_sweep_that_would_fill_the_disk_is_refused(monkeypatch):
    job = ("sweep", "algorithm=masac", "env=box_pushing", "seeds=10")
    # A step holds two agents' 23 float32 observations and a little more; a run keeps its replay, at most twice.
    assert "Disk: 1.1 GB" in cli(*job, "--dry-run").out
    assert "Disk: 0.1 GB" in cli(*job, "steps=50_000", "--dry-run").out
    assert "Disk: 0.4 GB" in cli(*job, "training.replay_size=100_000", "evaluation.every=200_000", "--dry-run").out
    assert "Disk: 0.0 GB" in cli(*job, "resources.lean_checkpoints=true", "--dry-run").out
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**9))
    assert "would take 1.1 GB, and its disk has 1.0 GB free" in refusal(*job, "--out", "sweep")
    assert not Path("sweep/sweep.json").exists()


def test_replay_is_reserved_in_every_learner_and_small_trials_reserve_alike():
    nodes = [{"CPU": 4, "memory": 16e9}, {"memory": 1e9}]

    def reserved(replay, **resources):
        return bundles(Planned({"resources": resources}, replay), least_memory(nodes))

    assert reserved(0) == reserved(10**9) == [{"CPU": 1, "GPU": 0, "memory": 2e9}]
    assert [bundle.get("memory") for bundle in reserved(5e9, env_runners=1, learners=2)] == [None, None, 5e9, 5e9]
    check_fits(reserved(8e9, env_runners=1, learners=2), nodes)
    for misfit in (reserved(9e9, learners=2), reserved(0, env_runners=4), reserved(0, gpus=1), reserved(16.5e9)):
        with pytest.raises(InputError, match="cannot hold"):
            check_fits(misfit, nodes)
