"""Which runs are the same task and the same setting: for resuming, sweeps, MLflow and reports alike."""

import json
import shutil
import sys
from importlib import invalidate_caches
from pathlib import Path

import pytest
from support import TESTS, build, contents, mlflow_runs, refusal, succeeds
from test_reports import columns, report, write_run
from tiny import small_overrides

from rl_service import InputError
from rl_service.jobs.files import read_job, to_yaml
from rl_service.jobs.resolve import make_plan
from rl_service.runs.directory import RunDirectory

TINY = ("algorithm=vdn", "evaluation.episodes=2", *small_overrides("vdn"))
SOURCE = "from prices import PAY\nfrom user_envs import Toy\n\nclass Mine(Toy):\n    reward = lambda *_: PAY\n"


def trains(out, *words, steps=32):
    return succeeds("train", *TINY, f"steps={steps}", *words, "--out", out)


@pytest.fixture
def edit(monkeypatch):
    """Writes the user's modules, and forgets them as a new process would have."""

    def forget():
        for name in ("mine", "prices"):
            sys.modules.pop(name, None)
        invalidate_caches()

    def write(source=SOURCE, pay=1):
        Path("mine.py").write_text(source)
        Path("prices.py").write_text(f"PAY = {pay}\n")
        forget()

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    write()
    yield write
    forget()


class TestScoredTeam:
    @pytest.mark.parametrize("algorithm", ["vdn", "qmix"])
    def test_it_is_never_an_opponent_that_names_the_jobs_algorithm(self, algorithm):
        job = {"env": "user_envs:Duel", "teams": {"red": {"algorithm": "qmix"}}, "training": {"gamma": 0.123}}
        plan = make_plan(job | {"algorithm": algorithm})
        assert plan.stage.teams[0].name == make_plan(plan.record).stage.teams[0].name == "blue"
        assert plan.learning["blue"].settings.gamma == 0.123 != plan.learning["red"].settings.gamma

    def test_a_sweep_that_would_score_two_is_refused(self):
        teams = "teams={red: {algorithm: qmix}, blue: {algorithm: vdn}}"
        assert "would score" in refusal("sweep", "env=user_envs:Duel", teams, "grid.algorithm=[vdn, qmix]", "--dry-run")


class TestReports:
    def test_other_limits_other_opponents_and_other_code_are_other_tasks(self, edit):
        for seed in (0, 1):
            trains(f"limits/{seed}", "env=user_envs:Toy", f"episode_limit={seed + 1}", f"seed={seed}")
            shutil.rmtree("opponent", ignore_errors=True)
            trains("opponent", "env=user_envs:Duel", f"seed={seed}")
            trains(f"frozen/{seed}", "env=user_envs:Duel", "teams.blue.policy=opponent", f"seed={seed}")
            edit(pay=seed)
            trains(f"code/{seed}", "env=mine:Mine", f"seed={seed}")
        for folder in ("limits", "frozen", "code"):
            assert len(report(folder).tasks) == 2, folder
        assert len({run.data.tags["task_id"] for run in mlflow_runs()[1]}) == 2 * 3 + 1
        again = ("env=user_envs:Duel", "teams.blue.policy=opponent", "steps=64", "--out", "frozen/0")
        assert "saved policy has changed" in refusal("train", *TINY, *again)

    def test_urls_tell_tasks_apart_by_all_but_a_password(self):
        for seed, url in enumerate(["http://u:old@h/map", "http://u:new@h/map", "http://h/?map=1", "http://h/?map=2"]):
            write_run(f"runs/{seed}", {"env_config.url": url}, seed, 1)
        found = report("runs")
        assert columns(found, "final", "seeds") == [(2,), (1,), (1,)] and "old" not in str(found.tables["settings"])

    def test_learning_opponents_are_part_of_the_task_unless_they_mirror_the_setting(self):
        for folder, opponents in (
            ("mirrored", ("bsi", "isac")),
            ("fixed", ("bsi", "bsi")),
            ("unlike", ("isac", "bsi")),
        ):
            for own, opponent in zip(("bsi", "isac"), opponents, strict=True):
                write_run(f"{folder}/{own}", {"algorithm": own, "teams.prey.algorithm": opponent}, 0, 1)
        assert [len(report(folder).tasks) for folder in ("mirrored", "fixed", "unlike")] == [1, 1, 2]

    @pytest.mark.parametrize("run", ["mrrc", "qmix", "mappo"])
    def test_a_run_of_format_1_pools_with_a_new_seed_of_its_setting(self, run):
        shutil.unpack_archive(TESTS / "stored/format_1.tar.xz")
        Path("again.yaml").write_text(to_yaml(RunDirectory(Path(run)).stored_job()))
        succeeds("train", "again.yaml", "seed=9", "--out", "new")
        assert columns(report(run, "new"), "final", "seeds") == [(2,)]


class TestResuming:
    def test_an_edited_job_file_is_refused_by_key_and_changes_no_report(self):
        trains("run", "env=user_envs:Toy", "training.gamma=0.5")
        job = read_job(Path("run/job.yaml"))
        Path("run/job.yaml").write_text(to_yaml(job | {"steps": 64, "training": job["training"] | {"tau": 0.987}}))
        before = contents("run")
        assert "training.tau is 0.987" in refusal("train", "run/job.yaml", "--out", "run")
        same = ("env=user_envs:Toy", "training.gamma=0.5", "steps=64", "--out", "run")
        assert "training.tau is 0.987 in run/job.yaml" in refusal("train", *TINY, *same)
        assert contents("run") == before and "0.987" not in str(report("run").tables["settings"].records)
        Path("run/job.yaml").write_text(to_yaml(job | {"steps": 64}), encoding="utf-16", newline="\r\n")
        assert "from step" in succeeds("train", "run/job.yaml", "--out", "run")

    def test_changed_code_needs_the_users_word_and_changed_spaces_are_always_refused(self, edit):
        trains("run", "env=mine:Mine")
        edit("# A remark, and blank lines.\n\n\n" + SOURCE)
        trains("run", "env=mine:Mine", steps=64)
        edit(pay=2)
        longer = ("train", *TINY, "env=mine:Mine", "steps=96", "--out", "run")
        assert "--allow-changed-code" in refusal(*longer)
        assert "on today's code" in succeeds("evaluate", "run")
        succeeds(*longer, "--allow-changed-code")
        trains("run", "env=mine:Mine", steps=128)  # the word is not needed twice
        trains("fresh", "env=mine:Mine", steps=128)
        assert len(report("run", "fresh").tasks) == 2

        saved = build("vdn", "mine:Mine").save_to_path("saved")
        edit(SOURCE + "    possible_agents = ('a', 'b', 'c')\n", pay=2)
        with pytest.raises(InputError, match="spaces have changed"):
            build("vdn", "mine:Mine").restore_from_path(saved)
        edit(SOURCE + "    state = lambda self: [0.0]\n", pay=2)
        assert "spaces have changed" in refusal(*longer[:-3], "steps=160", "--out", "run", "--allow-changed-code")

    def test_a_run_of_format_1_is_refused_a_changed_space(self, monkeypatch):
        shutil.unpack_archive(TESTS / "stored/format_1.tar.xz")
        command = json.loads(Path("made.json").read_text())["commands"]["mappo"]
        monkeypatch.setattr("user_envs.Toy.state", lambda self: [0.0], raising=False)
        longer = [word.replace("steps=64", "steps=128") if word.startswith("steps") else word for word in command]
        assert "spaces have changed" in refusal("train", *longer, "--out", "mappo")


def test_a_copy_gets_an_mlflow_run_of_its_own_and_a_moved_run_keeps_its():
    trains("run", "env=user_envs:Toy")
    shutil.copytree("run", "copy")
    trains("copy", "env=user_envs:Toy", steps=64)
    Path("run").rename("moved")
    trains("moved", "env=user_envs:Toy", steps=96)
    client, runs = mlflow_runs()
    ends = {Path(run.data.tags["directory"]).name: run.data.metrics["env_steps"] for run in runs}
    assert len(runs) == 2 and ends["copy"] < 96 <= ends["moved"]
    assert all(client.get_metric_history(run.info.run_id, "env_steps")[0].step < 40 for run in runs)


def test_sweeps_keep_finished_trials_refuse_changed_code_and_part_from_their_copies(edit, monkeypatch):
    def in_this_process(sweep, *_):
        while trial := sweep.next_trial():
            sweep.finish(trial.path, sweep.worker.run(trial, sweep.stop, lambda row: None))

    monkeypatch.setattr("rl_service.sweeps.tune.run_on_tune", in_this_process)
    job = ("sweep", *TINY, "env=mine:Mine", "resources.lean_checkpoints=true")
    succeeds(*job, "steps=32", "--out", "sweep")
    before = contents("sweep")
    assert "kept no checkpoint" in refusal(*job, "steps=64", "--out", "sweep")
    edit(pay=2)
    assert "--allow-changed-code" in refusal(*job, "steps=32", "seeds=2", "--out", "sweep")
    assert contents("sweep") == before

    shutil.copytree("sweep", "copy")
    succeeds(*job, "steps=32", "seeds=2", "--out", "copy", "--allow-changed-code")
    parents = [run.data.tags.get("mlflow.parentRunId") for run in mlflow_runs()[1]]
    assert sorted(map(parents.count, set(parents))) == [1, 2, 2] and len(report("copy").tasks) == 2
