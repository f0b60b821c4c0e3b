"""A cluster of real Ray nodes on loopback. Run as a script, this module is their parent process."""

import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from backdrop.runtime.process_state import configure_ray
from backdrop.runtime.ray_compat import write_local_provider_config

# By default, Ray takes 15 seconds to detect a dead node.
FAST_HEALTH_CHECKS = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
HIDE_DIRECTORY_COMMAND = "unshare", "-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"'


class LoopbackCluster:
    """A head node with no CPUs, and named workers. Each node has its own cache and S3 port.

    Attributes:
        address: The head's HOST:PORT.
        client_environment: The variables that a driver needs to connect.
        node_ids: Ray's id of each node, by name.
    """

    def __init__(self, process, directory, bucket):
        self._process = process
        self._directory = directory
        self._bucket = bucket
        self._request_lock = threading.Lock()
        self.node_ids = {}
        self.add_node("head", cpus=0)

    def add_node(self, name, cpus=1, gpus=0):
        variables = self._bucket.create_client_environment(name) | {
            "XDG_CACHE_HOME": str(self._directory / name)
        }
        response = self._send_request("add", name, cpus, gpus, variables)
        self.node_ids[name], self.address, self.client_environment = response

    def remove_node(self, name):
        """Kill a node and its worker processes without warning."""
        self._send_request("remove", name)

    @contextmanager
    def run_workers(self, *names, **resources):
        """Add worker nodes, and remove every worker node when the context exits."""
        for name in names:
            self.add_node(name, **resources)
        try:
            yield
        finally:
            self._send_request("clear")

    def _send_request(self, *request):
        with self._request_lock:
            self._process.stdin.write(json.dumps(request) + "\n")
            self._process.stdin.flush()
            return json.loads(self._process.stdout.readline())


@contextmanager
def start_cluster(directory, bucket, hidden_directory):
    """Yield a `LoopbackCluster` on whose nodes `hidden_directory` is empty."""
    write_local_provider_config(directory)
    fence_directory = Path(__file__).parents[1] / "fence"
    with (
        (directory / "nodes.log").open("w") as log_file,
        subprocess.Popen(
            [*HIDE_DIRECTORY_COMMAND, hidden_directory, sys.executable, "-P", __file__],
            env=os.environ | {"HOME": str(directory), "PYTHONPATH": str(fence_directory)},
            cwd=directory,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log_file,
            text=True,
        ) as process,
    ):
        yield LoopbackCluster(process, directory, bucket)


def serve_requests():
    """Execute a `LoopbackCluster`'s JSON requests from standard input until it is closed."""
    responses = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # keeps Ray's output out of the responses
    from ray.cluster_utils import Cluster

    ray_cluster = Cluster()
    nodes = {}

    def add_node(name, cpus, gpus, variables):
        os.environ.update(variables)
        head_options = {"_system_config": FAST_HEALTH_CHECKS, "include_dashboard": False}
        options = {} if nodes else head_options
        nodes[name] = ray_cluster.add_node(num_cpus=cpus, num_gpus=gpus, **options)
        ray_variables = {key: value for key, value in os.environ.items() if key.startswith("RAY_")}
        return nodes[name].node_id, ray_cluster.address, ray_variables

    def remove_node(name):
        node = nodes.pop(name)
        raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
        for process in [raylet, *raylet.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        ray_cluster.remove_node(node, allow_graceful=False)

    try:
        for line in sys.stdin:
            response = None
            match json.loads(line):
                case "add", name, cpus, gpus, variables:
                    response = add_node(name, cpus, gpus, variables)
                case "remove", name:
                    remove_node(name)
                case ["clear"]:
                    for name in nodes.keys() - {"head"}:
                        remove_node(name)
                    ray_cluster.wait_for_nodes()
            responses.write(json.dumps(response) + "\n")
    finally:
        ray_cluster.shutdown()


if __name__ == "__main__":
    with configure_ray(is_private=True):
        serve_requests()
