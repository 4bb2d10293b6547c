"""Starts Ray so that it talks to nothing but this machine, or joins the cluster that the user named."""

import atexit
import logging
import os
import secrets
import site
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

import psutil
import ray
from ray._private import ray_constants

from rl_service.jobs.schema import Resources
from rl_service.rllib.capacity import check_fits, cluster_nodes

LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",  # or Ray posts one report even so
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or it swaps 127.0.0.1 for the routable address
    "GLOO_SOCKET_IFNAME": next(name for name in psutil.net_if_addrs() if name.startswith("lo")),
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
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }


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
    try:
        ray.init(
            address="local",
            num_cpus=max(cpus, cores),
            include_dashboard=False,
            runtime_env={"env_vars": {"HOME": real_home}},  # users' environments keep their own files there
            **quiet,
        )
    finally:
        os.environ["HOME"] = real_home


def connect_for(resources: Resources) -> None:
    """Make sure of a Ray that can hold these workers. A run that has none needs no Ray at all."""
    if workers := resources.bundles[1:]:
        start_ray(int(sum(bundle["CPU"] for bundle in workers)))
        check_fits(workers, cluster_nodes())
        if sum(bundle["CPU"] for bundle in workers) > ray.available_resources().get("CPU", 0):
            logging.getLogger("rl_service").info("Waiting for the cluster to have room for %d workers.", len(workers))


@contextmanager
def without_route_lookup() -> Iterator[None]:
    """With no cluster to ask, Ray finds this machine's address by opening a socket towards a public one."""
    named = ray.is_initialized() or "RAY_ADDRESS" in os.environ
    with nullcontext() if named else patch.object(ray.util, "get_node_ip_address", lambda: "127.0.0.1"):
        yield
