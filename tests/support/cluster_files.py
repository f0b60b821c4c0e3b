"""Loads the cluster configuration files as `ray up` does."""

import re

import yaml

from tests.support.cli_runner import ROOT

AWS_CONFIG = "cluster.yaml"
LOCAL_CONFIG = "cluster/local.yaml"
PLACEHOLDER_VALUES = {
    AWS_CONFIG: ("sg-0123", "my-bucket"),
    LOCAL_CONFIG: ("10.0.0.1", "10.0.0.2", "me", "~/key", "/mnt/s"),
}
STORE_LOCATIONS = {AWS_CONFIG: "s3://my-bucket/store", LOCAL_CONFIG: "/mnt/s"}


def load_cluster_config(file_name, values=None):
    """Replace the FILL_IN placeholders with `values`, in order, and merge in Ray's defaults."""
    from ray.autoscaler._private.util import prepare_config

    remaining_values = iter(PLACEHOLDER_VALUES[file_name] if values is None else values)
    template = (ROOT / file_name).read_text()
    text = re.sub("FILL_IN", lambda match: next(remaining_values, match[0]), template)
    return prepare_config(yaml.safe_load(text))
