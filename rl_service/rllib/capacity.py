"""Room in a cluster for a set of workers: reserved together, waited for, or refused. Left alone, Ray waits for ever."""

import json
import logging
import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.util.placement_group import PlacementGroup, placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from rl_service.helpers.errors import InputError

Bundle = dict[str, float]
POLL_SECONDS = 2
JOINING_SECONDS = 60  # for the nodes of a cluster that has no autoscaler

log = logging.getLogger("rl_service")


@dataclass
class Reservation:
    """Workers that are placed one by one can each take a part of the only node that another fits on."""

    group: PlacementGroup | None = None
    first: int = 0  # the bundle of the first worker; the group is another's unless this is 0

    def of_worker(self, index: int) -> dict[str, Any]:
        """Options for its actor."""
        return {"scheduling_strategy": PlacementGroupSchedulingStrategy(self.group, self.first + index)}

    def release(self) -> None:
        if self.group and not self.first and ray.is_initialized():
            remove_placement_group(self.group)
        self.group = None


def reserve(wanted: Sequence[Bundle]) -> Reservation:
    """Waits while the cluster is busy, or may yet grow to hold them."""
    if os.environ.get("RAY_ADDRESS", "local") == "local" and not can_grow():
        check_fits(wanted, cluster_nodes())
    group = placement_group([{kind: need for kind, need in bundle.items() if need} for bundle in wanted])
    reservation, deadline, said = Reservation(group), time.monotonic() + JOINING_SECONDS, ""
    try:
        while not group.wait(POLL_SECONDS):
            if fits(wanted, cluster_nodes()):
                news = "to have room for"
            elif can_grow():
                news = "to grow, to hold"
                if _autoscaler_gave_up(group):
                    raise InputError(f"resources: a run needs {_amounts(wanted)}, more than the autoscaler may start")
            elif time.monotonic() < deadline:
                news = f"to grow: it shows no autoscaler, so nodes have {JOINING_SECONDS} s to join, to hold"
            else:
                check_fits(wanted, cluster_nodes())
            if news != said:
                log.info("Waiting for the cluster %s %s.", said := news, _amounts(wanted))
    except BaseException:
        reservation.release()
        raise
    return reservation


def cluster_nodes() -> list[Bundle]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def can_grow() -> bool:
    """Ray does not say if an autoscaler runs. But nodes that one manages have a type, as KubeRay's all do."""
    gcs = ray._private.worker.global_worker.gcs_client
    if any(node.ray_node_type_name or node.instance_id for node in get_cluster_resource_state(gcs).node_states):
        return True
    # Version 1 names its types only here. With nothing to manage, it calls each node's `node_ID`.
    report = json.loads(gcs.internal_kv_get(DEBUG_AUTOSCALING_STATUS.encode()) or "{}").get("autoscaler_report", {})
    return any(not kind.startswith("node_") for kind in report.get("active_nodes", {}))


def _autoscaler_gave_up(group: PlacementGroup) -> bool:
    reply = GetClusterStatusReply.FromString(ray._private.worker.global_worker.gcs_client.get_cluster_status())
    return any(
        group.id.hex() in request.details for request in reply.autoscaling_state.infeasible_gang_resource_requests
    )


def fits(wanted: Sequence[Bundle], nodes: Sequence[Mapping[str, float]]) -> bool:
    free = [dict(node) for node in nodes]
    for bundle in sorted(wanted, key=lambda b: (b.get("GPU", 0), b.get("memory", 0), b["CPU"]), reverse=True):
        node = next((node for node in free if all(node.get(kind, 0) >= need for kind, need in bundle.items())), None)
        if node is None:
            return False
        node.update({kind: node.get(kind, 0) - need for kind, need in bundle.items()})
    return True


def check_fits(wanted: Sequence[Bundle], nodes: Sequence[Mapping[str, float]]) -> None:
    if not fits(wanted, nodes):
        raise InputError(
            f"resources, training.replay_size: a run needs {_amounts(wanted)} in {len(wanted)} process(es), and "
            f"the cluster's {len(nodes)} node(s), with {_amounts(nodes)}, cannot hold that; lower them"
        )


def _amounts(parts: Sequence[Mapping[str, float]]) -> str:
    cpus, gpus, memory = (sum(part.get(kind, 0) for part in parts) for kind in ("CPU", "GPU", "memory"))
    return f"{cpus:g} CPUs, {gpus:g} GPUs and {memory / 1e9:,.1f} GB"
