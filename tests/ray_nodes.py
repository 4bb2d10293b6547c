"""A Ray cluster on this machine, with a node for each number of CPUs among its arguments and its input's lines.

It prints its address, and ends when its input does.
"""

import sys

from ray.cluster_utils import Cluster

from rl_service.rllib.cluster import until_started


def add_node(cluster, cpus):
    until_started(lambda: cluster.add_node(num_cpus=int(cpus), object_store_memory=10**8, include_dashboard=False))


if __name__ == "__main__":
    cluster = Cluster()
    for cpus in [0, *sys.argv[1:]]:  # the first is the head
        add_node(cluster, cpus)
    print(cluster.address, flush=True)
    for cpus in sys.stdin:
        add_node(cluster, cpus)
    cluster.shutdown()
