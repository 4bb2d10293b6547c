"""Trains briefly on unchanged packages, through the command, and prints a Markdown table of what happened.

pip install -e '.[outside]' && python benchmarks/outside_environments.py [ENV ...]
"""

import json
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

import pettingzoo
from mpe2.all_modules import mpe_environments
from tables import print_row

from rl_service import load_policy

SHIPPED = sorted(
    name for name in {*pettingzoo.aec_registry, *pettingzoo.parallel_registry} if not name.startswith("mpe")
)
HAS_ATARI = bool(find_spec("multi_agent_ale_py"))  # it needs the games' ROMs too
ALGORITHMS = dict.fromkeys([name for name in SHIPPED if HAS_ATARI or not name.startswith("atari/")], "mappo")
ALGORITHMS |= dict.fromkeys([*mpe_environments, "vmas/navigation", "magent2.environments:battle_v4"], "mappo") | {
    "sisl/multiwalker-v10": "masac_lv",
    "sisl/pursuit-v6": "mrrc",
    "classic/tictactoe-v3": "qmix",
    "lbforaging:Foraging-2s-8x8-2p-2f-coop-v3": "qmix",
    "rware:rware-tiny-2ag-v2": "qmix",
    "mobile-small-ma-v0": "mrrc",
}
BRIEF = ["steps=256", "episode_limit=50", "evaluation.episodes=1", "training.num_envs=2", "training.rollout_length=32"]
EARLY_UPDATES = ["training.warmup_steps=64", "training.steps_per_update=32"]


def row(env: str, algorithm: str, out: Path) -> tuple[int, list[str]]:
    extra = [] if algorithm == "mappo" else EARLY_UPDATES
    command = [sys.executable, "-m", "rl_service", "train", f"algorithm={algorithm}", f"env={env}", *BRIEF, *extra]
    done = subprocess.run([*command, "--out", out], capture_output=True, text=True)
    if status := done.returncode:
        reason = done.stderr.splitlines()[-1].removeprefix("Error: ")
        return status, ["", "", f"{'refused' if status == 2 else 'FAILED'}: {reason}"]
    specs = {team: actor.spec for team, actor in load_policy(out).actors.items()}
    teams = ", ".join(f"{team} ({spec.size})" for team, spec in specs.items())
    sizes = ", ".join("×".join(map(str, spec.image_shape or [spec.observation_size])) for spec in specs.values())
    kind = next(iter(specs.values()))
    sizes += f"; {kind.actions.kind}" + ", in turns" * kind.turns
    return status, [teams, sizes, f"ran {json.loads((out / 'result.json').read_text())['env_steps']} steps"]


def main() -> None:
    print_row("Environment", "Algorithm", "Teams (agents)", "Observation; actions", "Outcome", header=True)
    statuses = set()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        for index, env in enumerate(sys.argv[1:] or ALGORITHMS):
            algorithm = ALGORITHMS.get(env, "mappo")
            status, cells = row(env, algorithm, Path(scratch, str(index)))
            statuses.add(status)
            print_row(f"`{env}`", algorithm, *cells)
    sys.exit(1 in statuses)


if __name__ == "__main__":
    main()
