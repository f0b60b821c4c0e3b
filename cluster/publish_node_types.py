"""Run on the head node to publish the worker node types that its autoscaler can start.

A sweep reads them to plan for workers that are not running yet. Ray has a field for this
information, but its own autoscalers leave the field empty.
"""

from pathlib import Path

import ray
import yaml

from backdrop.runtime import ray_compat

cluster_config = yaml.safe_load((Path.home() / ray_compat.BOOTSTRAP_CONFIG_NAME).read_text())
node_types = []
for name, node_type in cluster_config["available_node_types"].items():
    max_count = min(node_type["max_workers"], cluster_config["max_workers"])
    if max_count:
        node_types.append(
            ray_compat.AutoscalerNodeType(
                name, node_type["resources"], node_type["min_workers"], max_count
            )
        )

with ray.init(address="auto"):
    ray_compat.publish_autoscaler_node_types(node_types)
