"""A Ray cluster on this machine, with a node for each number of CPUs among its arguments and its input's lines.

It prints its address, and ends when its input does.
"""

import sys

from ray.cluster_utils import Cluster

if __name__ == "__main__":
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False})
    for cpus in sys.argv[1:]:
        cluster.add_node(num_cpus=int(cpus), object_store_memory=10**8)
    print(cluster.address, flush=True)
    for cpus in sys.stdin:
        cluster.add_node(num_cpus=int(cpus), object_store_memory=10**8)
    cluster.shutdown()
