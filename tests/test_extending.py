"""The docs' examples of an algorithm and an actor from outside the package, run as the page says."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS, cli, launch, succeeds
from sweeping import sweep_here

from rl_service import algorithm_classes, load_policy
from rl_service.helpers.names import import_object

PAGE = (TESTS.parent / "docs/extending.md").read_text(encoding="utf-8")
ALGORITHM, ACTOR = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


@pytest.fixture(autouse=True)
def package():
    Path("mine").mkdir()
    Path("mine/iql.py").write_text(ALGORITHM)
    Path("mine/gated.py").write_text(ACTOR)


def test_the_example_learns():
    succeeds(*shlex.split(re.search(r"```sh\n(.*?)\n", PAGE)[1])[1:])
    assert json.loads(Path("runs/iql/result.json").read_text())["evaluation"]["return_mean"] == 8
    policy = load_policy("runs/iql")
    assert policy.act(dict.fromkeys(policy.agents, (0, 0, 1))) == {"agent_0": 1, "agent_1": 1}
    assert "training.lr" in cli("list", "mine.iql:IQL").out

    algorithm, config = algorithm_classes(import_object("mine.iql:IQL", "algorithm"))
    built = config().environment("matrix_game").training(lr=0.01).build_algo()
    built.train()
    assert all(update.tape.kernels for update in built.learner_group._learner.trainers["team"]._updates.values())
    assert algorithm.from_checkpoint(built.save_to_path("checkpoint")).config.lr == 0.01


def test_the_example_passes_the_contract():
    assert len(ALGORITHM.splitlines()) < 100
    environment = os.environ | {"ALGORITHM": "mine.iql:IQL", "PYTHONPATH": str(Path.cwd())}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "test_contract.py"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert "9 passed" in done.stdout, done.stdout


@pytest.mark.slow
def test_an_own_actor_is_swept_evaluated_and_exported():
    """The last three are processes that have not imported it."""
    sweep_here("algorithm=mine.gated:GatedIQL", "env=matrix_game", "steps=3000", "seeds=1", "--out", "sweep")
    (run,) = Path("sweep/trials").glob("*/seed-0")
    commands = (
        ["evaluate", run, "--json"],
        ["export", run, "--out", "a.onnx"],
        ["export", run / "policy.safetensors", "--out", "b.onnx"],
    )
    evaluated, exported, bare = (launch(*command).communicate()[0] for command in commands)
    assert json.loads(evaluated.splitlines()[0]) == json.loads((run / "result.json").read_text())["evaluation"]
    assert Path("a.onnx").exists(), exported
    assert "import mine.gated first" in bare  # a file alone never chooses what is imported
