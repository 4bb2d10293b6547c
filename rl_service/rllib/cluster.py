"""Starts Ray so that it talks to nothing but this machine, or joins the cluster that the user named."""

import atexit
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants

from rl_service.rllib.capacity import Reservation, reserve
from rl_service.training.resources import Resources


def interface_with(address: str) -> str:
    """The name of this machine's network interface that has the address; empty if none has."""
    names = (
        name for name, entries in psutil.net_if_addrs().items() if any(entry.address == address for entry in entries)
    )
    return next(names, "")


TOKEN = secrets.token_hex(32)  # Ray keeps the first that a process uses, even after a shutdown
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # or Ray posts one report even so
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it swaps 127.0.0.1 for the routable address
    "RAY_worker_niceness": "0",  # or its workers would starve beside other work
    "GLOO_SOCKET_IFNAME": interface_with("127.0.0.1"),
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


def private_environment(home: Path) -> dict[str, str]:
    """Variables for Ray's daemons, which get `home` as their own. With them Ray uses loopback only."""
    # Unless this file exists, Ray asks cloud metadata services where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    return LOOPBACK_ONLY | {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or TOKEN,
    }


def until_started[T](start_node: Callable[[], T], tries: int = 3) -> T:
    """A node ends itself if its agents take 15 s to start, as they may on a busy machine. No setting changes that."""
    try:
        return start_node()
    except Exception as error:  # Ray raises nothing narrower
        if tries == 1 or "timed out during startup" not in str(error):
            raise
    return until_started(start_node, tries - 1)


def start_ray(cpus: int = 0) -> None:
    """Join `RAY_ADDRESS` if it is set. Else start a private Ray of `cpus` slots or more, until this process ends."""
    if ray.is_initialized():
        return
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    if os.environ.get("RAY_ADDRESS", "local") != "local":
        ray.init(**quiet)
        return
    home = tempfile.TemporaryDirectory(prefix="rl-service-")
    atexit.register(home.cleanup)
    real_home = str(Path.home())
    os.environ.update(private_environment(Path(home.name)))
    ray_constants.ENABLE_RAY_CLUSTER = False  # read when Ray was imported
    # Ray alone would count the cores that taskset or Slurm withholds.
    cores = min(int(ray._private.utils.get_num_cpus()), os.process_cpu_count() or 1)
    private = {"address": "local", "num_cpus": max(cpus, cores), "include_dashboard": False}
    at_home = {"env_vars": {"HOME": real_home}}  # users' environments keep their own files there
    try:
        until_started(partial(ray.init, runtime_env=at_home, **private, **quiet))
    finally:
        os.environ["HOME"] = real_home


def reserve_workers(resources: Resources) -> Reservation:
    """Room for all of a run's workers. A run that has none needs no Ray at all."""
    if not (workers := resources.bundles[1:]):
        return Reservation()
    start_ray(int(sum(bundle["CPU"] for bundle in workers)))
    trial = ray.util.get_current_placement_group()
    if trial and trial.bundle_count == len(resources.bundles):  # Tune has reserved them, after the driver's
        return Reservation(trial, first=1)
    return reserve(workers)


@contextmanager
def without_route_lookup() -> Iterator[None]:
    """With no cluster to ask, Ray finds this machine's address by opening a socket towards a public one."""
    named = ray.is_initialized() or "RAY_ADDRESS" in os.environ
    with nullcontext() if named else patch.object(ray.util, "get_node_ip_address", lambda: "127.0.0.1"):
        yield
