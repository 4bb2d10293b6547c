"""A user's environment on a remote runner. This starts Ray, in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from support import TESTS

NOTEBOOK = """
import pettingzoo
from rl_service import VDNConfig
from tiny import small
from user_envs import Toy

class Mine(Toy):  # as in a notebook, it exists in this process only
    length = 4

pettingzoo.register("parallel", "mine-v0", Mine)
for env in ("envs.own:make", "mine-v0"):
    config = VDNConfig().environment(env).training(**small("vdn")).env_runners(num_env_runners=1)
    algorithm = config.build_algo()
    algorithm.training_step()
    print("return", algorithm.rounds.sample.scores[0, 0])
    algorithm.stop()
"""


@pytest.mark.slow
def test_an_own_package_and_a_notebook_class_reach_remote_runners():
    Path("envs").mkdir()
    Path("envs/__init__.py").touch()
    Path("envs/own.py").write_text("from user_envs import Toy\n\ndef make():\n    return Toy(length=6)\n")
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    done = subprocess.run(
        [sys.executable, "-c", NOTEBOOK], env=environment, capture_output=True, text=True, timeout=300
    )
    assert [line for line in done.stdout.splitlines() if "return" in line] == ["return 6.0", "return 4.0"], done.stderr
