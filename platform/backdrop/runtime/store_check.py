"""Checks that every node of a cluster can access the artifact store."""

from typing import Any

from backdrop.runtime.capacity import ClusterCapacity
from backdrop.runtime.tasks import submit_task
from backdrop.storage.artifact_store import SHARED_STORE_HINT, ArtifactStore
from recsys.errors import ConfigError


def validate_shared_store(
    store: ArtifactStore, capacity: ClusterCapacity, **task_options: Any
) -> None:
    """Raise `ConfigError` if a running or startable node cannot access `store`.

    Call this inside `store.hold_marker()`. A node that joins later checks the marker itself.
    `task_options` are options of `ray.remote`.
    """
    import ray
    from ray.exceptions import RayError, RayTaskError, RuntimeEnvSetupError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    if store.is_private and sum(group.count for group in capacity.startable) > 1:
        raise ConfigError(
            f"nodes that the autoscaler starts cannot access {store.root}: {SHARED_STORE_HINT}"
        )
    node_addresses = {}
    for node in ray.nodes():
        if node["Alive"]:
            reference = submit_task(
                ArtifactStore.check_marker_visible,
                store,
                num_cpus=0,
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False),
                **task_options,
            )
            node_addresses[reference] = node["NodeManagerAddress"]
    for reference, node_address in node_addresses.items():
        try:
            ray.get(reference)
        except (RayTaskError, RuntimeEnvSetupError) as error:
            message = str(getattr(error, "cause", error)).strip().splitlines()[-1]
            raise ConfigError(f"on {node_address}, {message}") from None
        except RayError:
            pass  # the node has just left the cluster, as a spot instance can
