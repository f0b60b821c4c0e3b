"""A Ray that lists a logical GPU, which torch cannot use."""

import json
from functools import partial

import pytest

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import RemoteCall
from backdrop.runtime import RayExecutor, RaySession
from backdrop.runtime.capacity import ONE_CPU
from backdrop.runtime.gpus import UnusableGpuError

HIDDEN_GPU_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1",
}


@pytest.fixture
def create_executor(monkeypatch, tmp_path):
    """A function from the `gpus` setting to an executor whose workers see no real GPU."""
    import ray

    original_init = ray.init

    def init_with_hidden_gpus(*args, runtime_env, **kwargs):
        runtime_env["env_vars"].update(HIDDEN_GPU_VARIABLES)
        return original_init(*args, runtime_env=runtime_env, **kwargs)

    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"GPU": 1}))
    monkeypatch.setattr(ray, "init", init_with_hidden_gpus)
    return lambda gpus: RayExecutor(
        RaySession(CallbackList(), tmp_path / "ray.log", ClusterSettings(gpus=gpus))
    )


def test_trial_request_falls_back_to_cpu_for_unusable_gpu(create_executor, caplog):
    with create_executor(gpus=None) as executor:
        request = executor.trial_request

    assert request == ONE_CPU
    assert "Training on CPUs: torch cannot use the GPU" in caplog.text


def test_run_calls_with_explicit_share_requires_usable_gpu_only_for_gpu_jobs(create_executor):
    def get_assigned_gpu_share(_):
        import ray

        return ray.get_runtime_context().get_assigned_resources().get("GPU", 0)

    shares = {}
    calls = [
        RemoteCall(get_assigned_gpu_share, partial(shares.__setitem__, uses_gpu), uses_gpu)
        for uses_gpu in (False, True)
    ]

    with create_executor(gpus=0.5) as executor:
        with pytest.raises(UnusableGpuError, match="cannot use the GPU"):
            executor.run_calls("Jobs", calls, None)
        executor.check_gpu = lambda: None
        executor.run_calls("Jobs", calls, None)

    assert shares == {False: 0, True: 0.5}
