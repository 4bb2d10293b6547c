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

from tables import print_row
from workloads import BY_HAND, WORKLOADS

HERE = Path(__file__).resolve().parent
UV = HERE.parent / ".uv" / "bin" / "uv"  # from `make install`
PEER_PYTHON = "3.11"  # which all of them support
TORCH = "torch==2.13.0"
PEERS = {  # each one's label, and what its virtual environment holds; with nothing, it runs in ours
    "benchmarl": ("BenchMARL 1.5.2", ["benchmarl==1.5.2", "torchrl==0.11.1", "vmas==1.5.2", TORCH]),
    "xuance": ("XuanCe 1.4.4", ["xuance==1.4.4", "mpe2==1.2.0", TORCH]),
    "jaxmarl": ("JaxMARL 0.2.0", ["jaxmarl==0.2.0", "jax==0.10.2", "flax==0.12.8"]),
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


def measure(python: str | Path, module: str, name: str) -> Figures:
    with TemporaryDirectory() as scratch:  # peers leave logs at home, and where they run
        result, variables = Path(scratch, "result.json"), os.environ | ONE_THREAD | {"HOME": scratch}
        run(python, HERE / "timing.py", module, name, result, cwd=scratch, env=variables)
        return json.loads(result.read_text())


def speed_text(figures: Figures) -> str:
    update = f" ({figures['update'] * 1e3:.1f} ms an update)" if "update" in figures else ""
    return f"{figures['speed']:,.0f}{update}"


def row(name: str, pythons: dict[str, Path]) -> list[str]:
    work, ours = WORKLOADS[name], measure(sys.executable, "ours", name)
    peers = {PEERS[peer][0]: measure(pythons[peer], f"peers.{peer}", name) for peer in work.peers}
    if by_hand := BY_HAND["equal_work"].get(name):
        peers[f"{by_hand['peer']}, timed by hand"] = by_hand
    ratio = ours["speed"] / max(figures["speed"] for figures in peers.values())
    return [
        work.title,
        speed_text(ours),
        "; ".join(f"{label}: {speed_text(figures)}" for label, figures in peers.items()),
        f"{ratio:.2f}×",
        f"{work.target}×, {'met' if ratio >= work.target else 'missed'}",
        f"{ours['speed'] / ours['limit']:.0%} of {ours['rate'] / 1e9:.0f} GFLOP/s" if "limit" in ours else "",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS), help="the rows to time")
    parser.add_argument("--venvs", type=Path, default=HERE.parent / "build" / "peers", help="where peers are installed")
    options = parser.parse_args()
    needed = sorted({peer for name in options.only for peer in WORKLOADS[name].peers})
    pythons = {peer: python_with(PEERS[peer][1], options.venvs.resolve() / peer) for peer in needed}
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    print_row(*COLUMNS, header=True)
    for name in options.only:
        print_row(*row(name, pythons))


if __name__ == "__main__":
    main()
