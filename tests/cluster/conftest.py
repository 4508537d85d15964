import logging

import pytest

from thali.cluster.connection import loopback_only


def pytest_itemcollected(item):
    if "two_nodes" in item.fixturenames:
        item.add_marker("ray")


@pytest.fixture(scope="package")
def two_nodes():
    """A real Ray cluster on loopback, with one core on each of two nodes, and no dashboard or usage reporting."""
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 200_000_000}
    with loopback_only():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        cluster.add_node(**node)
        ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
    cluster.add_worker = lambda: loopback_only()(cluster.add_node)(**node)
    yield cluster
    ray.shutdown()
    cluster.shutdown()
