"""Runs one of JaxMARL's SMAX trainers as shipped, on one core, and prints its win rate as time passes.

python smax_peer_trainer.py CHECKOUT pqn|mappo MAP CPU_SECONDS, with a Python that has `jaxmarl[algs]`
"""

import os
import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from jax.errors import JaxRuntimeError

TRAINERS = {  # the script, its arguments, and the figure that it logs
    "pqn": (
        "QLearning/pqn_vdn_rnn.py",
        "+alg=pqn_vdn_rnn_smax alg.MAP_NAME={} WANDB_MODE=offline",
        "returned_won_episode",
    ),
    "mappo": ("MAPPO/mappo_rnn_smax.py", "MAP_NAME={}", "win_rate"),
}


def run_baseline(checkout: str, script: str, arguments: list[str], going_on: Callable[[dict[str, Any]], bool]) -> None:
    """Runs a script of baselines/ unchanged, for as long as `going_on` is true of what it logs after each round."""
    stopped = False

    def log(metrics: dict[str, Any], **_: Any) -> None:
        nonlocal stopped
        if stopped := stopped or not going_on(metrics):
            raise InterruptedError  # the only way out of JAX's one compiled call

    sys.modules["wandb"] = SimpleNamespace(init=lambda **_: None, log=log)  # nothing is sent anywhere
    os.environ["HYDRA_FULL_ERROR"] = "1"  # or Hydra turns errors into an exit
    sys.argv = [script, *arguments]
    try:
        runpy.run_path(str(Path(checkout, "baselines", script)), run_name="__main__")
    except JaxRuntimeError:
        if not stopped:
            raise


def main(checkout: str, trainer: str, map_name: str, seconds: str) -> None:
    script, arguments, figure = TRAINERS[trainer]

    def going_on(metrics: dict[str, Any]) -> bool:
        wins = max(float(metrics.get(prefix + figure, 0)) for prefix in ("", "test_"))
        print(f"{time.process_time():.0f} s, {int(metrics['env_step'])} steps: {wins:.1%}", flush=True)
        if time.process_time() > float(seconds):
            os._exit(0)  # JAX would print a traceback under the figures
        return True

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    run_baseline(checkout, script, arguments.format(map_name).split(), going_on)


if __name__ == "__main__":
    main(*sys.argv[1:])
