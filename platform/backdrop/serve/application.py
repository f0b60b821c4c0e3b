"""The Ray Serve application: one writer deployment and one replica deployment."""

from collections.abc import Mapping
from ipaddress import ip_address
from typing import Any

from ray import serve

from backdrop.serve.config import ServerConfig
from backdrop.serve.replica import Replica
from backdrop.serve.writer import Writer
from recsys.environment import SINGLE_CORE_ENVIRONMENT

MAX_ONGOING_REQUESTS = 10_000  # admission control has lower limits, which answer 503
# By default Ray lowers its workers' priority, which would add latency on a busy core.
ENVIRONMENT = SINGLE_CORE_ENVIRONMENT | {"RAY_worker_niceness": "0"}


def build_application(config: ServerConfig, node_options: Mapping[str, Any]) -> serve.Application:
    """Bind the writer and the replicas.

    Args:
        config: What to serve.
        node_options: Actor options that select the node with the run and the state directory.
            Replicas that bind a specific address run there too. Others spread over the cluster.
    """
    binds_specific_address = config.address and not ip_address(config.address[0]).is_unspecified
    replica_options = node_options if binds_specific_address else {}
    writer = _create_deployment(Writer, "writer", 1, node_options).bind(config)
    replicas = _create_deployment(
        serve.ingress()(Replica), "replica", config.replica_count, replica_options
    )
    application: serve.Application = replicas.bind(config, writer)
    return application


def _create_deployment(
    actor_class: Any, name: str, replica_count: int, node_options: Mapping[str, Any]
) -> Any:
    return serve.deployment(
        actor_class,
        name=name,
        num_replicas=replica_count,
        max_ongoing_requests=MAX_ONGOING_REQUESTS,
        health_check_period_s=1,
        graceful_shutdown_wait_loop_s=0.2,
        logging_config={"enable_access_log": False},
        # No CPU is reserved, so a sweep that holds every CPU can't block a restart.
        ray_actor_options={"num_cpus": 0, "runtime_env": {"env_vars": ENVIRONMENT}, **node_options},
    )
