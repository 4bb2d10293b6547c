"""A Ray cluster on this machine, with a node for each number of CPUs among its arguments and its input's lines.

It prints its address, and ends when its input does.
"""

import sys

from ray.cluster_utils import Cluster


def add_node(cluster, cpus, tries=3):
    """A raylet ends itself if its agents take 15 s to start, as they may on a busy machine. No setting changes that."""
    try:
        cluster.add_node(num_cpus=int(cpus), object_store_memory=10**8, include_dashboard=False)
    except Exception as error:
        if tries == 1 or "timed out during startup" not in str(error):
            raise
        add_node(cluster, cpus, tries - 1)


if __name__ == "__main__":
    cluster = Cluster()
    for cpus in [0, *sys.argv[1:]]:  # the first is the head
        add_node(cluster, cpus)
    print(cluster.address, flush=True)
    for cpus in sys.stdin:
        add_node(cluster, cpus)
    cluster.shutdown()
