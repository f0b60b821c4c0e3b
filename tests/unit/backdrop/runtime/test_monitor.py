import pytest

from backdrop.runtime.capacity import ClusterCapacity, NodeGroup
from backdrop.runtime.monitor import ClusterMonitor
from recsys.errors import ResourceError

CPU_NODE = NodeGroup(16, 0)
GPU_NODE = NodeGroup(8, 1)


def test_check_node_timeout_counts_only_time_without_suitable_node(monkeypatch):
    monitor = ClusterMonitor("10m")

    def check_at(minute, *running):
        capacity = ClusterCapacity(running, startable=[CPU_NODE, GPU_NODE])
        monkeypatch.setattr("time.monotonic", lambda: 60.0 * minute)
        monkeypatch.setattr(ClusterCapacity, "from_ray", lambda: capacity)
        monitor.check_node_timeout({"CPU": 1, "GPU": 0.25})

    check_at(1)
    check_at(9, GPU_NODE)
    check_at(15)
    check_at(24, CPU_NODE)
    with pytest.raises(ResourceError, match=r"no node with a GPU .* node_wait=10m.*gpus=0"):
        check_at(26)
