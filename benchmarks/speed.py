"""Time our environments and learners beside other libraries at equal work, and print a Markdown table.

Each measurement is a process of its own, with one thread on the same core, timed in CPU seconds after a warm-up.
Keep other work off that core: sharing its caches slows small updates by half. Needs Linux and the `dev` extra.
"""

import argparse
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tables import print_row
from workloads import BY_HAND, WORKLOADS, Training

from rl_service.helpers.errors import InputError
from rl_service.jobs.files import parse_overrides
from rl_service.jobs.resolve import make_plan

HERE = Path(__file__).resolve().parent
UV = HERE.parent / ".uv" / "bin" / "uv"  # from `make install`
PEER_PYTHON = "3.12"  # the latest that all of them run on: XuanCe needs NumPy 1
TORCH = f"torch=={version('torch').partition('+')[0]}"  # ours, so that both sides have the same kernels
PEERS = {  # each one's label, and what its virtual environment holds; with nothing, it runs in ours
    # BenchMARL allows no later TorchRL.
    "benchmarl": ("BenchMARL 1.5.2", ["benchmarl==1.5.2", "torchrl==0.11.1", "vmas==1.5.2", TORCH]),
    "xuance": ("XuanCe 1.4.4", ["xuance==1.4.4", "mpe2==1.2.0", TORCH]),
    "jaxmarl": ("JaxMARL 0.2.0", ["jaxmarl[algs]==0.2.0", "jax==0.12.2", "flax==0.12.13", "flashbax==0.1.3"]),
    "rllib": (f"RLlib {version('ray')}", []),
}
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1") | {
    "JAX_PLATFORMS": "cpu",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}
COLUMNS = ["Work", "Ours, steps/s", "Peers, steps/s", "Ratio", "Target", "Our share of the matmul limit"]
Figures = dict[str, float]


def run(*command: str | Path, **options: object) -> None:
    """Quietly, unless it fails."""
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    if done.returncode:
        sys.exit(f"{done.stdout}\nFailed: {' '.join(map(str, command))}")


def python_with(requirements: list[str], home: Path) -> Path:
    if not requirements:
        return Path(sys.executable)
    python, installed = home / "bin" / "python", home / "installed.txt"
    if not installed.exists() or installed.read_text().split() != requirements:
        print(f"Installing {' '.join(requirements)} in {home}", file=sys.stderr)
        run(UV, "venv", "--clear", "--python", PEER_PYTHON, home)
        run(UV, "pip", "install", "--compile-bytecode", "--python", python, *requirements)
        installed.write_text("\n".join(requirements))
    return python


def measure(python: str | Path, module: str, name: str, options: dict[str, Any]) -> Figures:
    with TemporaryDirectory() as scratch:  # peers leave logs at home, and where they run
        result, variables = Path(scratch, "result.json"), os.environ | ONE_THREAD | {"HOME": scratch}
        run(python, HERE / "timing.py", module, name, json.dumps(options), result, cwd=scratch, env=variables)
        return json.loads(result.read_text())


def speed_text(figures: Figures) -> str:
    update = f" ({figures['update'] * 1e3:.1f} ms an update)" if "update" in figures else ""
    return f"{figures['speed']:,.0f}{update}"


def row(name: str, pythons: dict[str, Path], options: dict[str, dict[str, Any]]) -> list[str]:
    """`options` holds further arguments for each side that takes some."""
    work, ours = WORKLOADS[name], measure(sys.executable, "ours", name, options["ours"])
    peers = {
        PEERS[peer][0]: measure(pythons[peer], f"peers.{peer}", name, options.get(peer, {})) for peer in work.peers
    }
    if by_hand := BY_HAND["equal_work"].get(name):
        peers[f"{by_hand['peer']}, timed by hand on another machine"] = by_hand
    ratio = ours["speed"] / max(figures["speed"] for figures in peers.values())
    verdict = "not judged" if by_hand else "met" if ratio >= work.target else "missed"
    return [
        work.title,
        speed_text(ours),
        "; ".join(f"{label}: {speed_text(figures)}" for label, figures in peers.items()),
        f"{ratio:.2f}×",
        f"{work.target}×, {verdict}",
        f"{ours['speed'] / ours['limit']:.0%} of {ours['rate'] / 1e9:.0f} GFLOP/s" if "limit" in ours else "",
    ]


def checkout(path: str) -> str:
    if not Path(path, "baselines").is_dir():
        raise argparse.ArgumentTypeError(f"{path} has no baselines/ folder")
    return str(Path(path).resolve())  # measurements run elsewhere


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the rows to time")
    parser.add_argument("--venvs", type=Path, default=HERE.parent / "build" / "peers", help="where peers are installed")
    parser.add_argument(
        "--jaxmarl", type=checkout, metavar="CHECKOUT", help="JaxMARL's repository, as its package has no trainers"
    )
    parser.add_argument(
        "--set", nargs="+", action="extend", default=[], metavar="KEY=VALUE", help="training settings for our side only"
    )
    options = parser.parse_args()
    training = {name: work for name in options.only if isinstance(work := WORKLOADS[name], Training)}
    skipped = [name for name, work in training.items() if "jaxmarl" in work.peers and not options.jaxmarl]
    try:
        extra = parse_overrides(options.set)
        for name, work in training.items():
            if extra and name not in skipped:  # now, rather than minutes into the run
                make_plan(work.job | {"algorithm": work.algorithm, "training": work.settings | extra})
    except InputError as error:
        parser.error(str(error))
    needed = sorted({peer for name in options.only if name not in skipped for peer in WORKLOADS[name].peers})
    venvs = options.venvs.resolve()
    pythons = {peer: python_with(PEERS[peer][1], venvs / peer) for peer in needed}
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    if extra:
        print(f"Our side also has {' '.join(options.set)}.\n")
    print_row(*COLUMNS, header=True)
    for name in options.only:
        if name in skipped:
            print_row(WORKLOADS[name].title, "", "Skipped: needs `--jaxmarl CHECKOUT`", "", "", "")
        else:
            print_row(*row(name, pythons, {"ours": {"extra": extra}, "jaxmarl": {"checkout": options.jaxmarl}}))


if __name__ == "__main__":
    main()
