"""Play trained SMAX policies in our simulator and in JaxMARL's. Exits with status 1 if their win rates differ."""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import typer
from smax_agreement import STANDARD_ERRORS, scripted
from smax_scripts import exported
from tables import print_row

from rl_service import load_policy
from rl_service.jobs.files import load_job
from rl_service.saved.export import export_onnx


def wins(run: Path, map_name: str, peer_python: str, episodes: int) -> tuple[np.ndarray, np.ndarray]:
    with TemporaryDirectory() as scratch:
        graph, results = Path(scratch, "policy.onnx"), Path(scratch, "results.npz")
        export_onnx(load_policy(run), graph)
        command = [peer_python, Path(__file__).with_name("smax_peer.py"), map_name, str(episodes), graph, results]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        return scripted(map_name, exported(graph), episodes)["win rate"], np.load(results)["policy/win rate"]


def main(
    runs: list[Path], peer_python: str = typer.Option(help="Has jaxmarl and onnxruntime."), episodes: int = 512
) -> None:
    print_row("Map", "Wins here", "Wins in JaxMARL", "Standard error of the gap", header=True)
    agree = True
    for run in runs:
        map_name = load_job([str(run / "job.yaml")])["env_config"]["map"]
        ours, theirs = wins(run, map_name, peer_python, episodes)
        error = np.sqrt((ours.var() + theirs.var()) / episodes)
        agree &= abs(ours.mean() - theirs.mean()) <= STANDARD_ERRORS * error
        print_row(f"`{map_name}`", *(f"{share:.1%}" for share in (ours.mean(), theirs.mean(), error)))
    sys.exit(not agree)


if __name__ == "__main__":
    typer.run(main)
