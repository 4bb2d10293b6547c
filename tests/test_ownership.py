"""The product replaces only what it wrote, and whole or not at all. What it reads back is right, or named."""

import csv
import io
import json
import random
import re
import shutil
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import pytest
from support import cli, contents, refusal, succeeds
from test_reports import report, write_sweep
from tiny import small_overrides

from rl_service.helpers.files import digest
from rl_service.reports import write_report

TRAIN = (
    "train",
    "algorithm=vdn",
    "env=user_envs:Noisy",
    "evaluation={every: 32, episodes: 2}",
    *small_overrides("vdn"),
)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Neither MLflow nor matplotlib has a say in which files are kept."""
    monkeypatch.setattr("rl_service.runs.tracking.Tracker._sync", lambda *_: None)
    monkeypatch.setattr(
        "rl_service.reports.report.draw_figures",
        lambda tasks: ({}, {f"{index}.png": b"PNG" for index in range(len(tasks))}),
    )


class Killed(BaseException):
    pass


@contextmanager
def killed_at(operation):
    """Ends the work just before its nth renaming or deletion, with the files as SIGKILL would have left them."""
    here, count, snapshot = Path.cwd(), iter(range(10**6)), Path.cwd().with_name(f"{Path.cwd().name}-snapshot")

    def counted(method):
        def call(*arguments, **keywords):
            if next(count) == operation:
                shutil.copytree(here, snapshot)
                raise Killed
            return method(*arguments, **keywords)

        return call

    try:
        with patch.object(Path, "replace", counted(Path.replace)), patch.object(Path, "unlink", counted(Path.unlink)):
            yield
    except Killed:
        for path in here.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        shutil.copytree(snapshot, here, dirs_exist_ok=True)
        shutil.rmtree(snapshot)


def tables(*paths):
    return {name: repr(table.records) for name, table in report(*paths).tables.items()}


@pytest.mark.parametrize("seed", range(4))
def test_no_sequence_of_commands_loses_a_finished_result_or_a_users_file(seed):
    rng, steps, finished, users = random.Random(seed), {}, {}, {}

    def train(run):
        lean = f"resources.lean_checkpoints={'true' if run == 'lean' else 'false'}"
        status, _, err = cli(*TRAIN, f"steps={steps.setdefault(run, 64)}", f"seed={len(run)}", lean, "--out", run)
        assert status == 0 or re.search("kept no checkpoint|restore that file", err), err
        return status

    def extend(run):
        steps[run] = steps.get(run, 32) + 32
        if train(run) and run == "lean":
            steps[run] -= 32

    def copy(run):
        if run != "lean" and Path(run).exists() and (other := run.upper()) not in steps:
            shutil.copytree(run, other)
            steps[other] = steps[run]

    def edit(run):
        if Path(run, "result.json").exists():
            names = [
                "notes.txt",
                "checkpoints/000000000032 copy.npz",
                "job.yaml",
                "report/figures/0.png",
                "report/tables/a",
            ]
            path = Path(run, rng.choice(names))
            path.parent.mkdir(parents=True, exist_ok=True)
            text = path.read_text().replace("gamma: 0.95", "gamma: 0.5") if path.name == "job.yaml" else "mine"
            path.write_text(users.setdefault(path, text))

    def draw(run):
        status, _, err = cli("report", run)
        assert status == 0 or re.search("no report wrote|holds no sweep|not a directory", err), err

    def kill(run):
        with killed_at(rng.randrange(24)):
            rng.choice([train, extend, extend, draw])(run)

    for _ in range(20):
        rng.choice([train, extend, kill, kill, kill, copy, edit, draw])(rng.choice(["first", "lean", *steps]))
        for run in steps:
            found = {
                (result.read_text(), digest(result.with_name("policy.safetensors").read_bytes()))
                for result in Path(run).rglob("result.json")
            }
            assert found >= finished.get(run, set())
            assert len({json.loads(text)["env_steps"] for text, _ in found}) == len(found)
            finished[run] = found
        assert {path: path.read_text() for path in users} == users
    for run in steps:
        assert train(run) == 0 or run == "lean" or Path(run, "job.yaml") in users
    assert any(finished.values())


class TestReportFolder:
    @pytest.mark.parametrize("name", ["report.html", "report.json", "figures/0.png", "tables/final.tex", "tables"])
    def test_a_users_file_of_the_same_name_stops_it(self, name):
        Path("paper", name).parent.mkdir(parents=True)
        Path("paper", name).write_text("mine")
        assert name in refusal("report", write_sweep("s", ({}, [0.5])), "--out", "paper")
        assert [path.read_text() for path in Path("paper").rglob("[!.]*") if path.is_file()] == ["mine"]

    def test_so_does_a_file_of_its_own_that_was_edited(self):
        write_report([write_sweep("s", ({}, [0.5]))], Path("paper"))
        Path("paper/tables/final.tex").write_text("polished by hand")
        assert "tables/final.tex" in refusal("report", "s", "--out", "paper")

    def test_one_of_format_1_is_replaced(self):
        write_report([write_sweep("s", ({}, [0.5]))], Path("paper"))
        whole = contents("paper")
        listed = [name for name in whole if "/" in name]
        Path("paper/report.json").write_text(json.dumps({"format": 1, "files": listed}))
        succeeds("report", "s", "--out", "paper")
        assert contents("paper") == whole

    def test_a_kill_at_any_point_leaves_the_old_report_or_the_new(self):
        old = write_sweep("old", ({"env": "a"}, [0.1, 0.2]), ({"env": "b"}, [0.3]))
        new = write_sweep("new", ({"algorithm": "bsi"}, [0.7, 0.9]))
        write_report([new], Path("whole"))
        seen = []
        for operation in range(0, 90, 4):
            write_report([old], Path("paper"))
            with killed_at(operation):
                write_report([new], Path("paper"))
            seen.append([tables(old), tables(new)].index(tables("paper")))
            write_report([new], Path("paper"))
            assert contents("paper") == contents("whole")
        assert seen == sorted(seen) and {*seen} == {0, 1}


def resaved(path, change=lambda rows: rows, encoding="utf-8", **dialect):
    header, *rows = csv.reader(io.StringIO(path.read_text(encoding="utf-8")))
    with path.open("w", encoding=encoding, errors="replace", newline="") as file:
        csv.writer(file, **dialect).writerows([header, *change(rows)])


def as_a_spreadsheet_rounds(rows):
    return [[f"{float(cell):.10g}" if re.fullmatch(r"-?\d+\.\d+", cell) else cell for cell in row] for row in rows]


@pytest.mark.parametrize("name", ["curves.csv", "finals.csv"])
class TestReportData:
    @pytest.fixture
    def path(self, name):
        sweep = write_sweep("s", ({"training.lambda2": 0}, [0.375, 0.75]), ({"training.lambda2": 1}, [1.5, 0.1875]))
        write_report([sweep], Path("paper"))
        return Path("paper/data", name)

    @pytest.mark.parametrize(
        "how",
        [
            {"change": lambda rows: rows[::-1]},
            {"change": lambda rows: [*as_a_spreadsheet_rounds(rows), [""] * len(rows[0]), []]},
            {"encoding": "utf-8-sig", "quoting": csv.QUOTE_ALL},
            {"encoding": "cp1252", "lineterminator": "\r"},
        ],
    )
    def test_saved_again_it_gives_the_same_results(self, path, how):
        resaved(path, **how)
        assert tables("paper") == tables("s")

    @pytest.mark.parametrize(
        ("how", "cause"),
        [
            ({"delimiter": ";"}, "not semicolons"),
            ({"delimiter": "\t", "encoding": "utf-16"}, "save it as UTF-8"),
            ({"change": lambda rows: rows[:-1]}, "cut short"),
            ({"change": lambda rows: [*rows[:-1], rows[-1][:5]]}, "cut short"),
            ({"change": lambda rows: [*rows[:-1], [*rows[-1][:-1], "-1.1"]]}, "column return_mean was edited"),
        ],
    )
    def test_or_names_the_cause(self, path, how, cause):
        resaved(path, **how)
        message = refusal("report", "paper")
        assert str(path) in message and cause in message


def test_published_data_of_format_1_that_is_cut_short_is_named():
    write_report([write_sweep("s", ({}, [0.5]))], Path("paper"))
    settings = json.loads((path := Path("paper/data/settings.json")).read_text())["settings"]
    path.write_text(json.dumps({"format": 1, "settings": settings}))
    assert report("paper").tasks[0].entries[0].mean == 0.5
    resaved(Path("paper/data/curves.csv"), lambda rows: rows[:-1])
    assert "cut short" in refusal("report", "paper")


@pytest.mark.parametrize("name", ["result.json", "metrics.csv", "job.yaml", "run.json"])
def test_a_damaged_file_of_a_run_is_named_and_nothing_is_changed(name):
    succeeds(*TRAIN, "steps=64", "--out", "run")
    whole = Path("run", name).read_bytes()
    for damaged in (whole[: len(whole) // 2], b"", b"\xff\x00junk" * 9, b"[]", b'{"format": 2}'):
        Path("run", name).write_bytes(damaged)
        before = contents("run")
        assert name in refusal(*TRAIN, "steps=96", "--out", "run")
        assert name in refusal("report", "run", "--out", "paper")
        assert contents("run") == before


def test_metrics_sorted_by_a_spreadsheet_resume_as_they_were():
    succeeds(*TRAIN, "steps=64", "--out", "run")
    before = Path("run/metrics.csv").read_text()
    resaved(Path("run/metrics.csv"), lambda rows: rows[::-1], "utf-8-sig")
    succeeds(*TRAIN, "steps=96", "--out", "run")
    assert Path("run/metrics.csv").read_text().startswith(before)
