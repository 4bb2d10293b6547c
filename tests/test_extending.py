"""The docs' example of an algorithm from outside the package, run as the page says."""

import json
import re
import shlex
from pathlib import Path

from support import TESTS, cli

from rl_service import algorithm_classes, load_policy
from rl_service.names import import_object


def test_the_example_learns():
    page = (TESTS.parent / "docs/extending.md").read_text(encoding="utf-8")
    code, command = (re.search(rf"```{kind}\n(.*?)```", page, re.DOTALL)[1] for kind in ("python", "sh"))
    Path("independent_q.py").write_text(code)

    status, _, err = cli(*shlex.split(command)[1:])
    assert status == 0, err
    assert json.loads(Path("runs/iql/result.json").read_text())["evaluation"]["return_mean"] == 8
    policy = load_policy("runs/iql")
    assert policy.act(dict.fromkeys(policy.agents, (0, 0, 1))) == {"agent_0": 1, "agent_1": 1}
    assert "training.lr" in cli("list", "independent_q:IQL").out

    algorithm, config = algorithm_classes(import_object("independent_q:IQL", "algorithm"))
    built = config().environment("matrix_game").training(lr=0.01).build_algo()
    assert algorithm.from_checkpoint(built.save_to_path("checkpoint")).config.lr == 0.01
