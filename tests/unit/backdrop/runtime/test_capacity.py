import pytest

from backdrop.runtime.capacity import ClusterCapacity, NodeGroup
from recsys.errors import ConfigError, ResourceError

HEAD = NodeGroup(0, 0)
AWS_GROUPS = [NodeGroup(16, 0, count=4), NodeGroup(8, 1, count=4)]


@pytest.mark.parametrize(
    ("running", "startable", "gpu_share", "expected_gpu_share", "expected_slots"),
    [
        ([NodeGroup(2, 0)], [], None, None, 2),
        ([NodeGroup(16, 1)], [], None, 0.25, 4),
        ([NodeGroup(4, 2)], [], None, 0.5, 4),
        ([NodeGroup(3, 1)], [], None, 0.33, 3),
        ([NodeGroup(1, 8)], [], None, 1, 1),
        ([NodeGroup(16, 2)], [], 0.4, 0.4, 4),
        ([NodeGroup(16, 1)], [], 0.1, 0.1, 10),
        ([NodeGroup(16, 1)], [], 0, None, 16),
        ([NodeGroup(4, 0), NodeGroup(0, 1)], [], None, None, 4),
        ([HEAD], AWS_GROUPS, None, 0.25, 16),
        ([HEAD], AWS_GROUPS, 0, None, 96),
        ([HEAD], [NodeGroup(16, 0, count=4), NodeGroup(8, 1, count=0)], None, None, 64),
    ],
)
def test_select_trial_request_shares_running_and_startable_gpus(
    running, startable, gpu_share, expected_gpu_share, expected_slots
):
    capacity = ClusterCapacity(running, startable)

    request = capacity.select_trial_request(gpu_share)

    assert request.get("GPU") == expected_gpu_share
    assert capacity.count_max_slots(request) == expected_slots


def test_select_trial_request_raises_without_cpus():
    with pytest.raises(ResourceError, match="no node with a CPU"):
        ClusterCapacity([HEAD]).select_trial_request(None)


def test_select_trial_request_raises_for_gpu_share_without_gpus():
    with pytest.raises(ConfigError, match=r"gpus=0\.5 cannot be satisfied"):
        ClusterCapacity([HEAD], AWS_GROUPS[:1]).select_trial_request(0.5)


@pytest.mark.parametrize(("node_count", "expected_slots"), [(0, 4), (1, 8), (2, 16), (3, 16)])
def test_count_target_slots_doubles_cluster_up_to_its_limit(node_count, expected_slots):
    capacity = ClusterCapacity([HEAD, NodeGroup(8, 1, node_count)], AWS_GROUPS)

    assert capacity.count_target_slots({"CPU": 1, "GPU": 0.25}) == expected_slots
