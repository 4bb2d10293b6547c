"""Whether a cluster can ever hold a set of workers. Left to itself, Ray waits for ever."""

from collections.abc import Mapping, Sequence

import ray
from ray._private.state import state

from rl_service.errors import InputError

Bundle = dict[str, float]
MAX_NODES = 1000  # of an autoscaler's group that has no limit; more than any one run can use


def cluster_nodes() -> list[Bundle]:
    """The nodes that are there, or all that an autoscaler may start."""
    groups = config.node_group_configs if (config := state.get_cluster_config()) else []
    possible = [
        dict(group.resources)
        for group in groups
        for _ in range(group.max_count if 0 <= group.max_count < MAX_NODES else MAX_NODES)
    ]
    return possible or [node["Resources"] for node in ray.nodes() if node["Alive"]]


def check_fits(wanted: Sequence[Bundle], nodes: Sequence[Mapping[str, float]]) -> None:
    free = [dict(node) for node in nodes]
    for bundle in sorted(wanted, key=lambda b: (b.get("GPU", 0), b.get("memory", 0), b["CPU"]), reverse=True):
        node = next((node for node in free if all(node.get(kind, 0) >= need for kind, need in bundle.items())), None)
        if node is None:
            raise InputError(
                f"resources, training.replay_size: a run needs {_amounts(wanted)} in {len(wanted)} process(es), and "
                f"the cluster's {len(nodes)} node(s), with {_amounts(nodes)}, cannot hold that; lower them"
            )
        node.update({kind: node.get(kind, 0) - need for kind, need in bundle.items()})


def _amounts(parts: Sequence[Mapping[str, float]]) -> str:
    cpus, gpus, memory = (sum(part.get(kind, 0) for part in parts) for kind in ("CPU", "GPU", "memory"))
    return f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:,.1f} GB"
