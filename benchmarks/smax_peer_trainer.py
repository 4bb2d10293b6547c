"""Runs one of JaxMARL's SMAX trainers as shipped, on one core, and prints its win rate as time passes.

python smax_peer_trainer.py CHECKOUT pqn|mappo MAP CPU_SECONDS, with a Python that has `jaxmarl[algs]`
"""

import os
import runpy
import sys
import time
from pathlib import Path
from typing import Any

import wandb

TRAINERS = {  # the script, its arguments, and the figure that it logs
    "pqn": (
        "QLearning/pqn_vdn_rnn.py",
        "+alg=pqn_vdn_rnn_smax alg.MAP_NAME={} WANDB_MODE=offline",
        "returned_won_episode",
    ),
    "mappo": ("MAPPO/mappo_rnn_smax.py", "MAP_NAME={}", "win_rate"),
}


def main(checkout: str, trainer: str, map_name: str, seconds: str) -> None:
    script, arguments, figure = TRAINERS[trainer]

    def log(metrics: dict[str, Any], **_: Any) -> None:
        wins = max(float(metrics.get(prefix + figure, 0)) for prefix in ("", "test_"))
        print(f"{time.process_time():.0f} s, {int(metrics['env_step'])} steps: {wins:.1%}", flush=True)
        if time.process_time() > float(seconds):
            os._exit(0)  # from inside JAX's one compiled call

    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    wandb.init, wandb.log = lambda **_: None, log  # nothing is sent anywhere
    sys.argv = [script, *arguments.format(map_name).split()]
    runpy.run_path(str(Path(checkout, "baselines", script)), run_name="__main__")


if __name__ == "__main__":
    main(*sys.argv[1:])
