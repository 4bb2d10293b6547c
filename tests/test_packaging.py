"""Installed outside the checkout, beside a user's own `envs` package, the command trains."""

import os
import runpy
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
import setuptools  # noqa: F401  (before a test changes the version that it would see)
from support import TESTS

OWN_ENVIRONMENT = "from toys import Signal as make\n"


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture
def source(tmp_path):
    """A clone of the working tree."""
    skipped = shutil.ignore_patterns(".*", "__pycache__", "*.egg-info", "build", "dist", "runs", "mlruns", "mlflow.db*")

    def ignore(folder, names):
        return skipped(folder, names) - ({"runs"} if Path(folder) != TESTS.parent else set())

    return shutil.copytree(TESTS.parent, tmp_path / "source", symlinks=True, ignore=ignore)


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installs_and_trains(origin, source, tmp_path):
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", source)  # by way of the sdist
        (package,) = Path("dist").glob("*.whl")
        names = zipfile.ZipFile(package).namelist()
        assert {name.split("/")[0] for name in names if ".dist-info" not in name} == {"rl_service"}
        assert {"rl_service/tune_jobs/demo_mrrc.yaml", "rl_service/policies/presets.yaml"} <= set(names)
    else:
        for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
            run("git", *command.split(), cwd=source)
        package = f"git+{source.as_uri()}"
    run(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--target",
        "site",
        package,
    )

    project = tmp_path / "project"
    (project / "envs").mkdir(parents=True)
    (project / "envs/__init__.py").write_text(OWN_ENVIRONMENT)
    shutil.copy(TESTS / "toys.py", project)
    options = {"cwd": project, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    found = run(sys.executable, "-c", "import rl_service; print(rl_service.__file__)", **options)
    assert str(tmp_path / "site") in found.stdout
    command = tmp_path / "site/bin/rl-service"
    job = ["demo_mrrc"] if origin == "wheel" else ["algorithm=masac_lv", "env=envs:make"]
    run(command, "train", *job, "steps=3000", "evaluation.episodes=2", "--out", "run", **options)
    assert (project / "run/result.json").exists()
    exported = run(command, "export", "run", "--out", "policy.onnx", **options)
    assert (exported.stdout.count("\n"), exported.stderr) == (4, "")


def test_every_file_names_the_same_python():
    version = (TESTS.parent / ".python-version").read_text().strip()
    assert version == "{}.{}".format(*sys.version_info)
    project = tomllib.loads((TESTS.parent / "pyproject.toml").read_text())
    assert (project["project"]["requires-python"], project["tool"]["mypy"]["python_version"]) == (
        f"=={version}.*",
        version,
    )
    for name, text in {"Dockerfile": "python:{}-", "README.md": "Python {}", "setup.py": "Python {}"}.items():
        assert text.format(version) in (TESTS.parent / name).read_text()


def test_a_newer_python_is_told_why_it_cannot_install(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, sys.version_info.minor + 1))
    with pytest.raises(SystemExit, match="Ray has no build"):
        runpy.run_path(TESTS.parent / "setup.py")
