"""The checks of a caller's Ray. Ray is imported, but never started."""

from types import SimpleNamespace

import pytest

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.runtime import RaySession, ray_compat
from recsys.errors import ConfigError

CONNECTED_ADDRESS = "127.0.0.1:6379"


@pytest.fixture
def ray(monkeypatch):
    """The `ray` module, patched to appear connected."""
    import ray

    context = SimpleNamespace(gcs_address=CONNECTED_ADDRESS)
    monkeypatch.setattr(ray, "is_initialized", lambda: True)
    monkeypatch.setattr(ray, "get_runtime_context", lambda: context)
    monkeypatch.setattr(ray_compat, "read_autoscaler_node_types", list)
    return ray


@pytest.mark.usefixtures("ray")
@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"address": "127.0.0.1:1"}, f"is connected to Ray at {CONNECTED_ADDRESS}"),
        ({"settings": ClusterSettings(cpus=1)}, r"already called ray\.init"),
    ],
)
def test_session_rejects_option_that_conflicts_with_connection(tmp_path, options, expected_message):
    with pytest.raises(ConfigError, match=expected_message):
        RaySession(CallbackList(), tmp_path / "ray.log", **options)


def test_session_rejects_ray_client(ray, tmp_path, monkeypatch):
    monkeypatch.setattr(ray.util.client.ray, "is_connected", lambda: True)

    with pytest.raises(ConfigError, match="Ray Client"):
        RaySession(CallbackList(), tmp_path / "ray.log")


@pytest.mark.parametrize(
    ("is_owner", "node_count", "expected"), [(True, 1, False), (True, 2, True), (False, 1, True)]
)
def test_session_is_distributed_unless_caller_started_only_node(
    ray, tmp_path, monkeypatch, is_owner, node_count, expected
):
    monkeypatch.setattr(ray_compat, "is_cluster_owner", lambda: is_owner)
    monkeypatch.setattr(ray, "nodes", lambda: [{"Alive": True, "Resources": {}}] * node_count)

    session = RaySession(CallbackList(), tmp_path / "ray.log", address=CONNECTED_ADDRESS)

    assert session.is_distributed == expected
