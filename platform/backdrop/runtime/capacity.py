"""The resources that a cluster has or can start, and the resources to request for a trial."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from backdrop.runtime import ray_compat
from recsys.errors import ConfigError, ResourceError

MAX_TRIALS_PER_GPU = 4  # the models are small: a single trial leaves a GPU mostly idle
UNLIMITED_NODE_COUNT = 1000

ResourceRequest = Mapping[str, float]
ONE_CPU: ResourceRequest = {"CPU": 1}


@dataclass(frozen=True)
class NodeGroup:
    """`count` identical nodes, each with `cpus` CPUs and `gpus` GPUs."""

    cpus: float
    gpus: float
    count: int = 1

    @classmethod
    def from_resources(cls, resources: Mapping[str, float], count: int) -> NodeGroup:
        return cls(resources.get("CPU", 0), resources.get("GPU", 0), count)

    def count_slots(self, request: ResourceRequest) -> int:
        """Return how many such requests fit concurrently. A request cannot span two GPUs."""
        gpu_slots = self.gpus * int(1 / request["GPU"] + 1e-9) if "GPU" in request else math.inf
        return self.count * int(min(self.cpus // request["CPU"], gpu_slots))


@dataclass(frozen=True)
class ClusterCapacity:
    """A cluster's nodes. `startable` is the autoscaler's maximum, which includes `running`."""

    running: Sequence[NodeGroup]
    startable: Sequence[NodeGroup] = ()

    @classmethod
    def from_ray(cls) -> ClusterCapacity:
        """Query the cluster that this process is connected to."""
        import ray

        startable = [
            NodeGroup.from_resources(
                node_type.resources,
                UNLIMITED_NODE_COUNT if node_type.max_count < 0 else node_type.max_count,
            )
            for node_type in ray_compat.read_autoscaler_node_types()
        ]
        running = [
            NodeGroup.from_resources(node["Resources"], 1) for node in ray.nodes() if node["Alive"]
        ]
        return cls(running, startable)

    def count_max_slots(self, request: ResourceRequest) -> int:
        """Return how many such requests fit concurrently when the cluster is fully scaled."""
        return max(_sum_slots(self.running, request), _sum_slots(self.startable, request))

    def count_target_slots(self, request: ResourceRequest) -> int:
        """Return how many requests to submit now: enough to double the cluster or add a node.

        Further trials would only queue. They would be sampled before any result is known, and
        count against a time budget.
        """
        running_slots = _sum_slots(self.running, request)
        slots_per_new_node = max(
            (group.count_slots(request) // group.count for group in self.startable if group.count),
            default=0,
        )
        target_slots = running_slots + max(running_slots, slots_per_new_node)
        return max(1, min(self.count_max_slots(request), target_slots))

    def can_schedule(self, request: ResourceRequest) -> bool:
        """Return whether a running node could satisfy `request` when idle."""
        return any(group.count_slots(request) for group in self.running)

    def select_trial_request(self, gpu_share: float | None) -> ResourceRequest:
        """Return the resources for one trial.

        Args:
            gpu_share: The fraction of a GPU to request. None selects a fraction if any node has a
                GPU: the more CPUs per GPU, the smaller the fraction.

        Raises:
            ResourceError: If no running or startable node has a CPU.
            ConfigError: If `gpu_share` is positive and no such node has a GPU.
        """
        if not self.count_max_slots(ONE_CPU):
            raise ResourceError("the Ray cluster has no node with a CPU, and cannot start one")
        gpu_groups = [
            group
            for group in (*self.running, *self.startable)
            if group.count_slots({"CPU": 1, "GPU": 1})
        ]
        if gpu_share and not gpu_groups:
            raise ConfigError(
                f"gpus={gpu_share:g} cannot be satisfied: the Ray cluster has no node with a GPU "
                "and a CPU, and cannot start one; omit gpus to use CPUs"
            )
        if gpu_share == 0 or not gpu_groups:
            return ONE_CPU
        cpus_per_gpu = max(math.ceil(group.cpus / group.gpus) for group in gpu_groups)
        trials_per_gpu = min(MAX_TRIALS_PER_GPU, cpus_per_gpu)
        return {"CPU": 1, "GPU": gpu_share or math.floor(100 / trials_per_gpu) / 100}


def _sum_slots(groups: Sequence[NodeGroup], request: ResourceRequest) -> int:
    return sum(group.count_slots(request) for group in groups)
