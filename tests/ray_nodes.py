"""A Ray cluster of several nodes on this machine. It prints its address, and ends when its input does."""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    for _ in range(2):
        cluster.add_node(num_cpus=3, object_store_memory=10**8)
    print(cluster.address, flush=True)
    sys.stdin.read()
    cluster.shutdown()
