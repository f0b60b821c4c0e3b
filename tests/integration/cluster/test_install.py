"""The setup commands of the cluster files, executed in an empty home directory."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.cli_runner import ROOT
from tests.support.cluster_files import (
    AWS_CONFIG,
    LOCAL_CONFIG,
    STORE_LOCATIONS,
    load_cluster_config,
)

pytestmark = pytest.mark.node_install

PINNED_VERSIONS = dict(
    re.findall(r"^([\w.-]+)==(\S+)", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
)
PINNED_BY_TORCH = ("cuda-", "nvidia-", "triton")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A home directory for both files, so that torch is downloaded once."""
    directory = tmp_path_factory.mktemp("home")
    yield directory
    # Deleting 7 GB can take nearly as long as installing it, so do it in the background.
    subprocess.run(["sh", "-c", 'rm -rf "$0" >/dev/null 2>&1 &', directory], check=True)


def run_node_command(command, home):
    """Run `command` as `ray exec` does, but without SSH. Package index settings are inherited."""
    from ray.autoscaler._private.command_runner import _with_interactive

    excluded_prefixes = ("BACKDROP_", "PYTHON", "RAY_", "TMUX", "UV_CACHE", "VIRTUAL_ENV", "XDG_")
    inherited = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    overrides = dict.fromkeys(("HOME", "TMPDIR", "TMUX_TMPDIR"), str(home))
    process = subprocess.run(
        " ".join(_with_interactive(command)),
        shell=True,
        cwd=home,
        env=inherited | overrides | {"PATH": f"/usr/local/bin:{os.defpath}"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,  # an interactive shell would take control of the terminal
        timeout=900,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def copy_file_mounts(config, home):
    shutil.rmtree(home / ".backdrop" / "source", ignore_errors=True)
    for remote, local in config["file_mounts"].items():
        source = ROOT / local
        target = Path(remote.replace("~", str(home)))
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns(*config["rsync_exclude"]))
        else:
            shutil.copy(source, target)


@pytest.mark.parametrize("name", [AWS_CONFIG, LOCAL_CONFIG])
def test_setup_commands_install_pinned_versions(name, home):
    config = load_cluster_config(name)
    assert config["worker_setup_commands"] == config["head_setup_commands"]
    copy_file_mounts(config, home)
    for command in config["head_setup_commands"]:
        run_node_command(command, home)

    assert "sweep" in run_node_command("backdrop --help", home)
    assert PINNED_VERSIONS["ray"] in run_node_command("ray --version", home)
    assert run_node_command("printenv RAY_AUTH_MODE BACKDROP_STORE", home).split() == [
        "token",
        STORE_LOCATIONS[name],
    ]
    assert (home / ".bashrc").read_text().count("backdrop") == 1
    python = (ROOT / ".python-version").read_text().strip()
    assert f" {python}." in run_node_command("~/.backdrop/venv/bin/python --version", home)

    uv = "~/.backdrop/uv/bin/uv"
    packages = json.loads(
        run_node_command(f"{uv} pip list --python ~/.backdrop/venv --format json", home)
    )
    versions = {package["name"]: package["version"] for package in packages}
    versions["uv"] = run_node_command(f"{uv} --version", home).split()[1]
    assert {"boto3", "torch"} <= versions.keys()
    unpinned_packages = {
        package for package, version in versions.items() if PINNED_VERSIONS.get(package) != version
    }
    assert {
        package for package in unpinned_packages if not package.startswith(PINNED_BY_TORCH)
    } == {"backdrop"}
