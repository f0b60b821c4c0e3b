"""Checks that Ray still has each private interface in use. Ray is imported, but never started."""

import inspect
import mmap
import pickle
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from backdrop.runtime import ray_compat
from recsys.errors import ConfigError, InputError


@pytest.fixture(scope="module")
def ray():
    """The `ray` module, which is not imported during collection."""
    import ray

    return ray


def ray_file_contains(ray, relative_path, text):
    path = Path(ray.__file__).parent / relative_path
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(text.encode()) >= 0


def make_failed_trial(directory, error, error_text):
    (directory / "error.txt").write_text(error_text)
    (directory / "error.pkl").write_bytes(pickle.dumps(error))
    return SimpleNamespace(
        error_file=directory / "error.txt", pickled_error_file=directory / "error.pkl"
    )


def make_controller(*resetting_trials):
    return SimpleNamespace(_resetting_trials=resetting_trials)


def test_autoscaler_node_types_round_trip_through_gcs_client(ray, monkeypatch):
    from ray._private.state import state
    from ray.core.generated.autoscaler_pb2 import ClusterConfig
    from ray.experimental import internal_kv

    assert hasattr(ray._raylet.GcsClient, "report_cluster_config") or hasattr(
        ray._raylet.InnerGcsClient, "report_cluster_config"
    )
    config = ClusterConfig()
    client = SimpleNamespace(report_cluster_config=config.ParseFromString)
    monkeypatch.setattr(internal_kv, "internal_kv_get_gcs_client", lambda: client)
    monkeypatch.setattr(state, "get_cluster_config", lambda: config)
    node_types = [ray_compat.AutoscalerNodeType("gpu", {"CPU": 8, "GPU": 1}, 0, 4)]

    ray_compat.publish_autoscaler_node_types(node_types)

    assert ray_compat.read_autoscaler_node_types() == node_types


def test_resolve_auto_address_reads_ray_address(ray, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1234")

    assert ray_compat.resolve_auto_address() == "127.0.0.1:1234"


def test_constants_module_has_overridden_constants(ray):
    names = ray_compat.OFFLINE_CONSTANTS | ray_compat.LOOPBACK_CONSTANTS

    assert names.keys() <= vars(ray_compat.get_constants_module()).keys()


def test_disable_auto_connect_clears_existing_flag(ray, monkeypatch):
    from ray._private import auto_init_hook

    monkeypatch.setattr(auto_init_hook, "enable_auto_connect", True)

    ray_compat.disable_auto_connect()

    assert auto_init_hook.enable_auto_connect is False


def test_reload_authentication_applies_changed_environment(ray, monkeypatch):
    modes = []
    try:
        for mode in ("token", "disabled"):
            with monkeypatch.context() as patch:
                patch.setenv("RAY_AUTH_MODE", mode)
                ray_compat.reload_authentication()
                modes.append(ray._raylet.get_authentication_mode())
    finally:
        ray_compat.reload_authentication()

    assert modes == [ray._raylet.AuthenticationMode.TOKEN, ray._raylet.AuthenticationMode.DISABLED]


@pytest.mark.parametrize(
    ("relative_path", "text"),
    [
        ("_common/usage/usage_lib.py", "RAY_USAGE_STATS_REPORT_URL"),
        ("_common/usage/usage_constants.py", "RAY_USAGE_STATS_ENABLED"),
        ("_private/auto_init_hook.py", "RAY_ENABLE_AUTO_CONNECT"),
        ("_private/ray_constants.py", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"),
        ("_private/ray_constants.py", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("_private/worker.py", f'"{ray_compat.TEMP_DIRECTORY_OPTION}"'),
        ("dashboard/modules/usage_stats/usage_stats_head.py", ray_compat.BOOTSTRAP_CONFIG_NAME),
        ("_raylet.so", "worker_niceness"),
        ("core/src/ray/raylet/raylet", *ray_compat.NO_PRESTART_VARIABLES),
        ("core/src/ray/raylet/raylet", ray_compat.OUT_OF_MEMORY_TEXT),
        ("core/src/ray/gcs/gcs_server", ray_compat.NODE_DEATH_TEXT),
    ],
)
def test_ray_contains_undocumented_name_or_message(ray, relative_path, text):
    assert ray_file_contains(ray, relative_path, text)


def test_treat_memory_kills_as_actor_errors_converts_task_failure(ray, monkeypatch):
    from ray.air.execution._internal.actor_manager import RayActorManager

    assert "self._actor_task_failed(" in inspect.getsource(RayActorManager)
    parameters = inspect.signature(RayActorManager._actor_task_failed).parameters
    assert list(parameters) == ["self", "tracked_actor_task", "exception"]
    errors = []
    monkeypatch.setattr(
        RayActorManager, "_actor_task_failed", lambda _self, _task, error: errors.append(error)
    )
    manager = object.__new__(RayActorManager)

    with ray_compat.treat_memory_kills_as_actor_errors():
        for error in (ray.exceptions.OutOfMemoryError("low on memory"), ValueError()):
            manager._actor_task_failed(tracked_actor_task=None, exception=error)

    assert [type(error) for error in errors] == [ray.exceptions.RayActorError, ValueError]


def test_treat_memory_kills_as_actor_errors_omits_metrics_of_killed_idle_actor(ray, monkeypatch):
    from ray.tune.experiment import Trial

    monkeypatch.setattr(ray, "get", Mock(side_effect=ray.exceptions.OutOfMemoryError("killed")))
    trial = Trial("trainable", trial_id="first", stub=True)
    trial._default_result_or_future = ray.ObjectRef.from_random()

    with pytest.raises(ray.exceptions.OutOfMemoryError):
        _ = trial.last_result
    with ray_compat.treat_memory_kills_as_actor_errors():
        assert trial.last_result == {"trial_id": "first"}


def test_tune_trial_has_error_files(ray):
    from ray.tune.experiment import Trial

    assert {"error_file", "pickled_error_file"} <= vars(Trial).keys()
    assert hasattr(ray.exceptions.RayActorError, "actor_init_failed")


@pytest.mark.parametrize(
    ("error_text", "expected"),
    [
        ("The node is running low on memory.", ("ran out of memory", True)),
        ("The actor is dead because its node has died.", ("lost its node", False)),
        ("The actor died unexpectedly.", ("its worker died", True)),
    ],
)
def test_diagnose_lost_trial_classifies_error_text(ray, tmp_path, error_text, expected):
    trial = make_failed_trial(tmp_path, ray.exceptions.RayActorError(), error_text)

    assert ray_compat.diagnose_lost_trial(make_controller(), trial) == expected


def test_diagnose_lost_trial_does_not_blame_trial_for_dead_idle_actor(ray, tmp_path):
    from ray.tune.execution.tune_controller import TuneController

    trial = make_failed_trial(tmp_path, ray.exceptions.RayActorError(), "running low on memory")

    diagnosis = ray_compat.diagnose_lost_trial(make_controller(trial), trial)

    assert diagnosis == ("got a dead worker", False)
    assert "self._resetting_trials.add(trial)" in inspect.getsource(TuneController)


def test_diagnose_lost_trial_raises_error_of_trial_code(ray, tmp_path):
    error = ray.exceptions.RayTaskError("step", "traceback", KeyError("bug"))

    with pytest.raises(ray.exceptions.RayTaskError):
        ray_compat.diagnose_lost_trial(make_controller(), make_failed_trial(tmp_path, error, ""))


@pytest.mark.parametrize(
    ("error_type", "expected_message"),
    [(InputError, "port: 80"), (ConfigError, "port: 80"), (ValueError, None)],
)
def test_extract_input_error_message_matches_only_input_errors(error_type, expected_message):
    name = f"{error_type.__module__}.{error_type.__name__}"
    error = RuntimeError(
        f"Deploying application failed: ray.exceptions.RayTaskError({error_type.__name__}): ray::\n"
        f"Traceback (most recent call last):\n  File x\n{name}: port: 80\nSee the logs."
    )

    assert ray_compat.extract_input_error_message(error) == expected_message
