"""The suite's environments, as their packages make them."""

import io
import logging
from contextlib import redirect_stderr
from functools import partial
from typing import Any

from benchmarks.suite.inventory import Inventory
from benchmarks.suite.wrappers import ForagingMasks, Rescaled, SeesState, Stateless
from rl_service.envs import BatchedEnv, EnvMaker
from rl_service.envs.outside.conversion import as_parallel
from rl_service.envs.outside.lookup import find_factory


def _registered(name: str, **config: Any) -> Any:
    return as_parallel(find_factory(name, [])(**config))


def _robot(scenario: str, parts: str) -> SeesState:
    with redirect_stderr(io.StringIO()):  # a notice about other environments
        import mujoco
        from gymnasium_robotics import mamujoco_v1
    mujoco.set_mju_user_warning(logging.getLogger("mujoco").debug)  # or each copy prints that its model is dated
    return SeesState(mamujoco_v1.parallel_env(scenario, parts))


ENVIRONMENTS = {
    "spread": partial(_registered, "mpe/simple_spread_v4"),
    "speaker_listener": partial(_registered, "mpe/simple_speaker_listener", continuous_actions=True),
    "foraging": partial(_registered, "Foraging-2s-8x8-2p-2f-coop-v3"),
    "warehouse": partial(_registered, "rware-tiny-2ag-easy-v2"),
    "inventory": Inventory,
    "inventory_lots": partial(Inventory, lots=True),
    "cheetah": partial(_robot, "HalfCheetah", "2x3"),
    # Its state() raises once a walker has fallen.
    "walkers": lambda: Stateless(_registered("sisl/multiwalker_v10", terminate_on_fall=False)),
    "line": partial(_registered, "mpe/simple_line"),
    "masked_foraging": lambda: ForagingMasks(_registered("Foraging-8x8-3p-2f-v3")),
    "tag": partial(_registered, "mpe/simple_tag", continuous_actions=True),
    "reacher": partial(_robot, "Reacher", "2x1"),
}


def make(task: str, observations: float = 1, rewards: float = 1) -> Any:
    """`observations` and `rewards` multiply the task's own."""
    env = ENVIRONMENTS[task]()
    return env if observations == rewards == 1 else Rescaled(env, observations, rewards)


def quick_spread(copies: int, seed: Any) -> BatchedEnv:
    """The built-in `spread`, which gets an outside task's defaults when it is named this way."""
    return EnvMaker("spread")(copies, seed)
