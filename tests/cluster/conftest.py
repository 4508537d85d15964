import contextlib
import logging

import pytest

from thali.cluster.connection import loopback_only


def pytest_itemcollected(item):
    if "two_nodes" in item.fixturenames:
        item.add_marker("ray")


def spread(frame, folder):
    """Write a data set whose users and baskets straddle its files."""
    folder.mkdir()
    for part in range(3):
        frame[part::3].write_parquet(folder / f"part-{part}.parquet")
    return folder


@pytest.fixture(scope="package")
def two_nodes(tmp_path_factory):
    """A real Ray cluster on loopback, with no dashboard or usage reporting.

    Each node is a process with one core, an object store and a working folder of its own.
    """
    ray = pytest.importorskip("ray")
    from ray.cluster_utils import Cluster

    node = {"num_cpus": 1, "object_store_memory": 200_000_000}

    def add_worker():
        with loopback_only(), contextlib.chdir(tmp_path_factory.mktemp("node")):
            return cluster.add_node(**node)

    with loopback_only():
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        ray.init(cluster.address, logging_level=logging.ERROR, log_to_driver=False)
    add_worker()
    cluster.add_worker = add_worker
    yield cluster
    ray.shutdown()
    cluster.shutdown()
