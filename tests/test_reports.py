import csv
import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from pyarrow import fs
from support import cli, contents, refusal

from rl_service.jobs.files import merged, nested, to_yaml
from rl_service.reports import write_report, write_summary
from rl_service.reports.formats import to_markdown
from rl_service.reports.loading import load_settings
from rl_service.reports.report import Report

JOB = {"algorithm": "masac_lv", "env": "box_pushing", "steps": 300, "training": {"lambda2": 0.4}}
AWKWARD = r"=_a<b>&c/../$\x$|%#"


def write_run(path, setting, seed, score, metric="success_rate", finished=True):
    """A run that climbs to `score` in three evaluations; an unfinished one has made two."""
    path, job = Path(path), JOB | {"seed": seed, "resources": {"env_runners": seed}}
    for key, value in setting.items():
        job = merged(job, nested(key, value))
    path.mkdir(parents=True)
    (path / "job.yaml").write_text(to_yaml(job))
    rows = [f"{100 * n},{n},{score * n / 3},-1.0\n{100 * n + 50},{n},,\n" for n in range(1, 3 + finished)]
    header = f"env_steps,wall_seconds,evaluation/{metric},evaluation/return_mean\n"
    (path / "metrics.csv").write_text(header + "".join(rows) + "400,4,0.9")  # a kill cut the last line short
    if finished:
        (path / "result.json").write_text(
            json.dumps({"env_steps": 300, "evaluation": {"episodes": 8, metric: score, "return_mean": -1.0}})
        )


def write_sweep(path, *settings):
    """Each is (setting, a score for each seed[, role]). A score of None is a trial that has not started."""
    trials = []
    for number, (setting, scores, *role) in enumerate(settings):
        for seed, score in enumerate(scores):
            label, folder = " ".join(map(str, setting.values())), f"trials/{number}/{seed}"
            trials.append(
                {"path": folder, "setting": setting, "label": label, "seed": seed, "role": [*role, "grid"][0]}
            )
            if score is not None:
                write_run(Path(path, folder), setting, seed, score)
    Path(path).mkdir(exist_ok=True)
    Path(path, "sweep.json").write_text(json.dumps({"format": 1, "id": "x", "trials": trials}))
    return Path(path)


def report(*paths, metric=None, threshold=None):
    """Tables and notes, without the cost of drawing."""
    return Report(load_settings((str(path), Path(path)) for path in paths), metric, threshold)


def columns(found, table, *names):
    return [tuple(record[name] for name in names) for record in found.tables[table].records]


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(path).read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_the_command_writes_a_page_figures_and_tables_then_replaces_them():
    write_sweep("s", ({"training.lambda2": 0.0}, [0.1, 0.3]), ({"training.lambda2": 0.4}, [0.7, 0.9, None]))
    status, out, err = cli("report", "s")
    assert status == 0 and "s/report/report.html" in out and "4 of 5 runs" in err
    page = Page("s/report/report.html")
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)
    for text in ("Ablation of λ₂", "Unfinished", "Actions were greedy", "0.800 [0.700, 0.900]", "25.00%"):
        assert text in page.text
    for name in ("curves", "final", "improvement", "ablation-1"):
        assert Path(f"s/report/figures/{name}.png").read_bytes().startswith(b"\x89PNG")
        assert Path(f"s/report/figures/{name}.pdf").read_bytes().startswith(b"%PDF")
    assert [float(row["mean"]) for row in read_csv("s/report/tables/final.csv")] == pytest.approx([0.2, 0.8])
    assert r"MASAC-LV, $\lambda_2$=0.4 & 2 of 3 & 0.800" in Path("s/report/tables/final.tex").read_text()

    Path("s/report/figures/mine.png").touch()
    write_report([write_sweep("waiting", ({"algorithm": "bsi"}, [None]))], Path("s/report"))
    assert [path.name for path in Path("s/report").glob("*/*")] == ["mine.png"]
    assert "Not started: bsi" in Page("s/report/report.html").text


def test_a_report_is_redrawn_from_its_own_data():
    plain, noise = {"algorithm": "masac_lv"}, {"algorithm": "noise", "training.noise": True}
    sweep = write_sweep(
        "s", (plain, [0.1, 1 / 3, None]), (noise, [0.7, 0.9]), ({"env": AWKWARD}, [0.2], "confirmation")
    )
    for job in sweep.glob("trials/1/*/job.yaml"):
        job.write_text(job.read_text().replace("algorithm: noise", "algorithm: masac_lv"))
    (sweep / "trials/1/1/result.json").unlink()
    write_report([sweep], Path("published"))
    finals = read_csv("published/data/finals.csv")
    assert [(row["setting"], row["seed"], float(row["success_rate"])) for row in finals[:3]] == [
        ("MASAC-LV", "0", 0.1),
        ("MASAC-LV", "1", 1 / 3),
        ("MASAC-LV, noise=true", "0", 0.7),
    ]
    assert read_csv("published/tables/relative.csv")[0]["reference"] == "MASAC-LV"  # though its variant did better
    assert [row["env_steps"] for row in read_csv("published/data/curves.csv")] == ["100", "200", "300"] * 5

    first = contents("published")
    shutil.rmtree(sweep)
    curves = Path("published/data/curves.csv")
    curves.write_text(curves.read_text(encoding="utf-8"), encoding="utf-8-sig")  # as a spreadsheet saves it
    assert cli("report", "published", "--out", "published").status == 0
    assert contents("published") == first

    curves.write_text("id,seed,success_rate\n0,0,0.5\n")
    assert "curves.csv is damaged" in refusal("report", "published")
    curves.unlink()
    assert "curves.csv is damaged" in refusal("report", "published")


@pytest.mark.parametrize("name", ["settings.json", "curves.csv", "finals.csv"])
def test_a_report_leaves_a_users_own_data_alone(name):
    Path("data").mkdir()
    Path("data", name).write_text("{}")
    assert name in refusal("report", write_sweep("s", ({}, [0.5])), "--out", ".")
    assert Path("data", name).read_text() == "{}"


def test_a_report_among_runs_does_not_bring_back_deleted_ones():
    for seed in (0, 1):
        write_run(f"runs/{seed}", {}, seed, 0.5)
    write_report([Path("runs")], Path("runs"))
    shutil.rmtree("runs/1")
    assert columns(report("runs"), "final", "seeds") == [(1,)]


def test_the_best_seed_and_those_that_end_at_a_threshold():
    sweep = write_sweep("s", ({}, [0.2, 0.9, 0.6]))
    fell_back = {"success_rate": 0.1, "return_mean": 0}
    (sweep / "trials/0/1/result.json").write_text(json.dumps({"env_steps": 300, "evaluation": fell_back}))
    found = report(sweep, threshold=0.5)
    assert columns(found, "final", "best") == [(0.6,)]
    assert columns(found, "threshold", "reached", "ended") == [(2, 1)]


def test_names_stay_text_everywhere():
    sweep = write_sweep("s", *[({"env": AWKWARD, "algorithm": name}, [0.5]) for name in (AWKWARD, "_hidden")])
    page = Page(write_report([sweep], Path("out")))  # as mathtext, the name would not even draw
    assert AWKWARD in page.text and "b" not in page.tags
    assert read_csv("out/tables/final.csv")[0]["setting"] == f"'{AWKWARD}"
    latex = r"=\_a\textless{}b\textgreater{}\&c/../\$\textbackslash{}x\$\textbar{}\%\#"
    assert f"\n{latex} & 1 & " in Path("out/tables/final.tex").read_text()
    assert r"| =\_a\<b\>\&c/../\$\\x\$\|%# | 1 |" in Path("out/tables/final.md").read_text()
    assert all(path.stem.isalpha() for path in Path("out").rglob("*"))
    write_summary(sweep, Path("summary.csv"))
    assert read_csv("summary.csv")[0]["env"] == f"'{AWKWARD}"


def test_a_sweep_and_its_report_may_be_in_object_storage(monkeypatch, tmp_path):
    class Bucket:
        from_uri = staticmethod(lambda uri: (fs.LocalFileSystem(), str(tmp_path / uri.removeprefix("s3://"))))

    monkeypatch.setattr(fs, "FileSystem", Bucket)
    write_sweep("bucket/s", ({"algorithm": "bsi"}, [0.5]))
    status, out, _ = cli("report", "s3://bucket/s")
    assert status == 0 and "s3://bucket/s/report/report.html" in out
    assert read_csv("bucket/s/report/tables/final.csv")[0]["mean"] == "0.5"
    assert "s3://bucket/none holds no sweep" in refusal("report", "s3://bucket/none")


def test_each_task_is_compared_on_its_own_metric():
    for name, setting, metric, score in [
        ("a", {"env": "predator_prey", "env_config.scenario": 1}, "captures", 30),
        ("b", {"env": "predator_prey", "env_config.scenario": 1, "algorithm": "bsi"}, "captures", 45),
        ("c", {"env": "predator_prey", "env_config.scenario": 2, "algorithm": "bsi"}, "captures", 5),
        ("d", {"env": "smax", "env_config.map": "2s3z", "algorithm": "mrrc_no_irr"}, "win_rate", 0.5),
        ("e", {"env": "my:env", "team_reward": "sum"}, "episode_length", 9),
    ]:
        write_run(f"runs/{name}", setting, 0, score, metric)
    found = report("runs")
    assert columns(found, "final", "task", "setting", "metric", "mean") == [
        ("Predator-prey, scenario=1", "MASAC-LV", "captures", 30),
        ("Predator-prey, scenario=1", "BSI", "captures", 45),
        ("Predator-prey, scenario=2", "BSI", "captures", 5),
        ("SMAX, map=2s3z", "MRRC-IRR", "win_rate", 0.5),
        ("my:env", "MASAC-LV", "return_mean", -1),
    ]
    assert columns(found, "relative", "reference", "percent") == [("MASAC-LV", 100), ("MASAC-LV", 150)]
    assert columns(found, "improvement", "setting", "against", "probability") == [("MASAC-LV", "BSI", 0)]
    assert "not comparable with SMAC" in str(found.conditions)
    assert "the sum of the agents' rewards in: my:env" in str(found.conditions)
    assert "%" not in to_markdown(report("runs", metric="return_mean").tables["relative"])


def test_sweeps_pool_only_equal_settings_and_count_a_seed_once():
    write_sweep("a", ({"algorithm": "bsi"}, [1, 2, None]))
    write_sweep("b", ({"algorithm": "bsi"}, [1, None, 6]))
    write_run("c", {"algorithm": "bsi", "training.tau": 0.5}, 0, 50)
    write_run("d", {"algorithm": "bsi"}, 1, 70, finished=False)
    found = report("d", "a", "b", "c")
    assert columns(found, "final", "setting", "seeds", "planned_seeds", "mean") == [
        ("BSI", 3, 3, 3),
        ("BSI, tau=0.5", 1, 1, 50),
    ]
    assert "repeat another's settings and seed: 2" in str(found.cautions)
    assert "from 1 to 3 finished seeds" in str(found.cautions)


def test_names_are_short_but_never_alike():
    write_run("runs/a", {"preset": "default", "training.tau": 0.1}, 0, 1)
    write_run("runs/b", {"preset": "paper", "training.tau": 0.2, "steps": 900}, 0, 1)
    write_run("runs/c", {"algorithm": "bsi", "training.tau": 0.12341}, 0, 1)
    write_run("runs/d", {"algorithm": "bsi", "training.tau": 0.12342}, 0, 1)
    found = report("runs")
    names = ["MASAC-LV, preset=default", "MASAC-LV, preset=paper", "BSI, tau=0.12341", "BSI, tau=0.12342"]
    assert [name for (name,) in columns(found, "final", "setting")] == names
    assert "different numbers of steps" in str(found.cautions)


def test_an_ablation_changes_one_setting_along_each_line():
    grid = [({"training.lambda2": weight, "training.tau": tau}, [weight + tau]) for weight in (1, 0) for tau in (2, 4)]
    (task,) = report(write_sweep("s", *grid, ({"algorithm": "bsi"}, [9]))).tasks
    lines = {name: [entry.mean for entry in line] for name, line in task.ablations("training.lambda2").items()}
    assert lines == {"MASAC-LV, tau=2": [2, 3], "MASAC-LV, tau=4": [4, 5]}


def test_a_search_is_reported_by_its_fresh_seeds_alone():
    winner = {"training.lambda2": 0.37}
    write_sweep("runs/s", (winner, [9, 9], "search"), (winner, [1, 3], "confirmation"))
    assert columns(report("runs"), "final", "setting", "seeds", "mean") == [("MASAC-LV (tuned)", 2, 2)]


def test_a_searchs_defaults_are_not_called_tuned():
    write_sweep("s", ({"training.tau": 2}, [3], "confirmation"), ({"training.tau": 4}, [1], "confirmation"))
    listing = Path("s/sweep.json")
    listing.write_text(listing.read_text().replace('"label": "4"', '"label": "masac_lv default"'))
    assert columns(report("s"), "final", "setting") == [("MASAC-LV, tau=2 (tuned)",), ("MASAC-LV, tau=4 (default)",)]


def test_seeds_that_never_reach_a_threshold_count_as_the_slowest():
    write_sweep("s", ({"algorithm": "bsi"}, [3, 1.5, 0.1]), ({"algorithm": "isac"}, [3, 0.1, 0.1]))
    found = report("s", threshold=1)
    assert columns(found, "threshold", "reached", "seeds", "median_steps", "median_seconds") == [
        (2, 3, 200, 2),
        (1, 3, float("inf"), float("inf")),
    ]
    assert "| 1 of 3 | not reached |" in to_markdown(found.tables["threshold"])
    start, best = 7.8 / 6 / 3, 4.6 / 3
    assert columns(report("s"), "threshold", "threshold")[0] == (round(start + 0.9 * (best - start), 2),)


def test_fewer_steps_to_the_target_are_better_and_may_be_undefined():
    write_run("runs/a", {}, 0, 30, "steps_to_target")
    write_run("runs/b", {"algorithm": "bsi"}, 0, 60, "steps_to_target")
    write_run("runs/c", {"algorithm": "bsi"}, 1, float("nan"), "steps_to_target")
    found = report("runs", metric="steps_to_target")
    assert columns(found, "improvement", "setting", "probability") == [("MASAC-LV", 1)]
    assert "no value are left out of: steps_to_target" in str(found.cautions)


def test_the_summary_has_a_row_for_every_planned_setting():
    sweep = write_sweep("s", ({"training.lambda2": -1}, [0.25, None, 0.75]), ({"training.lambda2": 2}, [None] * 3))
    write_run("s/trials/0/1", {"training.lambda2": -1}, 1, 9, finished=False)
    write_summary(sweep, Path("summary.csv"))
    names = ("training.lambda2", "planned_seeds", "finished_seeds", "mean")
    assert [[row[name] for name in names] for row in read_csv("summary.csv")] == [
        ["-1", "3", "2", "0.5"],
        ["2", "3", "0", ""],
    ]


def test_bad_input_is_refused_before_anything_is_written():
    write_sweep("s", ({"algorithm": "bsi"}, [0.5]))
    assert "missing is not a directory" in refusal("report", "missing")
    assert "did you mean 'success_rate'" in refusal("report", "s", "--metric", "sucess")
    assert "--threshold" in refusal("report", "s", "--threshold", "nan")
    assert not Path("missing").exists() and not Path("s/report").exists()
    assert "--out" in refusal("report", "s", "--out", "s/sweep.json")


@pytest.mark.parametrize(
    "name", ["sweep.json", *(f"trials/0/0/{n}" for n in ("job.yaml", "metrics.csv", "result.json"))]
)
def test_a_damaged_file_is_named(name):
    write_sweep("s", ({"algorithm": "bsi"}, [0.5]))
    Path("s", name).write_text("[a\n]b\n")
    assert f"{name} is damaged" in refusal("report", "s")


def test_a_copy_of_a_run_changes_nothing():
    write_run("runs/a", {}, 0, 0.5)
    shutil.copytree("runs/a", "runs/b")
    assert columns(report("runs", "runs/a"), "final", "seeds") == [(1,)]


def test_reports_need_neither_ray_nor_torch():
    check = "import sys, rl_service.cli.report; assert not {'ray', 'torch', 'mlflow', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
