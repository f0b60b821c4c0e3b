"""Checks of the cluster files that need no remote machine."""

import json
import subprocess
import tomllib

import pytest

from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import RaySession, ray_compat
from tests.support.cli_runner import ROOT, run_command
from tests.support.cluster_files import AWS_CONFIG, LOCAL_CONFIG, load_cluster_config


@pytest.fixture(params=[AWS_CONFIG, LOCAL_CONFIG])
def config(request):
    return load_cluster_config(request.param)


def test_cluster_config_passes_ray_validation(config):
    from ray.autoscaler._private.util import validate_config

    validate_config(config)

    assert "FILL_IN" not in json.dumps(config)


def test_cluster_config_overrides_insecure_defaults(config):
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in " ".join(config["head_start_ray_commands"])
    assert "0.0.0.0" not in json.dumps(config)


def test_cluster_config_mounts_wheel_sources_and_no_data(config):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]

    directories = {path for path in config["file_mounts"].values() if (ROOT / path).is_dir()}

    assert directories == {"cluster", *(package.split("/")[0] for package in packages)}


@pytest.mark.parametrize("store", ["", "FILL_IN", "s3://FILL_IN/store", "relative/store"])
def test_install_script_rejects_unshareable_store(store, tmp_path):
    script = ROOT / "cluster" / "install.sh"

    command = subprocess.run(
        ["/bin/bash", script, store], env={"HOME": tmp_path}, capture_output=True, text=True
    )

    assert command.returncode == 2
    assert "Fill in the store" in command.stderr
    assert not any(tmp_path.iterdir())


def test_publish_node_types_reports_startable_workers(tmp_path):
    import ray

    config = load_cluster_config(AWS_CONFIG)
    (tmp_path / ray_compat.BOOTSTRAP_CONFIG_NAME).write_text(json.dumps(config))
    script = ROOT / config["head_start_ray_commands"][-1].split("~/.backdrop/source/")[1]

    with RaySession(CallbackList(), tmp_path / "ray.log") as session:
        session.start()
        # The script inherits the session's token. Without RAY_ADDRESS, it could find another Ray.
        address = ray.get_runtime_context().gcs_address
        run_command(script=script, HOME=str(tmp_path), RAY_ADDRESS=address)
        node_types = ray_compat.read_autoscaler_node_types()

    assert {
        node_type.name: (node_type.resources, node_type.max_count) for node_type in node_types
    } == {"cpu": ({"CPU": 16}, 4), "gpu": ({"CPU": 8, "GPU": 1}, 4)}
