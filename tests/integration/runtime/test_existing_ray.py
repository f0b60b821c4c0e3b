"""A sweep on a Ray that the caller has started."""

import logging
import os
import signal
import sys
import time

import pandas as pd
import pytest

from backdrop.api import SweepCallback, sweep
from backdrop.ingest import stages
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import RemoteCall
from backdrop.runtime import RayExecutor, RaySession, ray_compat
from backdrop.runtime.process_state import configure_ray, preserve_signal_handlers
from backdrop.runtime.startup import start_private_ray

CPU_COUNT = 2
JOB_VARIABLES = {"OMP_NUM_THREADS": "3", "CALLER_VARIABLE": "kept"}
RELEASE_TIMEOUT_SECONDS = 30
# The variables that a session may set. Polars and scikit-learn set others when they are imported.
VARIABLE_PREFIXES = ("RAY_", "TUNE_", "CUDA_", "OMP_", "MALLOC_", "GLIBC_", "HOME")
SETTINGS = ("variants=[recent]", "baselines=[]", "trials=1", "seeds=1", "vectors.size=16")


class InterruptFirstEpoch(SweepCallback):
    def on_epoch_end(self, trial, metrics):
        raise KeyboardInterrupt


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    """The `ray` module, connected by `ray.init` outside any `RaySession`."""
    import ray
    import ray.data
    import ray.tune

    log_path = tmp_path_factory.mktemp("caller") / "ray.log"
    with (
        preserve_signal_handlers(),
        configure_ray(is_private=True),
        start_private_ray(CPU_COUNT, JOB_VARIABLES, log_path),
    ):
        yield ray


def get_caller_state(ray):
    loggers = map(logging.getLogger, ("ray", "ray.data", "ray.tune"))
    return {
        "job": ray.get_runtime_context().get_job_id(),
        "runtime_env": ray.get_runtime_context().get_runtime_env_string(),
        **{
            f"${name}": value
            for name, value in os.environ.items()
            if name.startswith(VARIABLE_PREFIXES)
        },
        "loggers": [(logger.level, logger.propagate, list(logger.handlers)) for logger in loggers],
        "handlers": list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1))),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "data_context": repr(ray.data.DataContext.get_current()),
        "init_hooks": list(ray._private.worker._post_init_hooks),
    }


def get_reference_ids(ray):
    return set(ray._private.worker.global_worker.core_worker.get_all_reference_counts())


def wait_for_free_cpus(ray):
    deadline = time.monotonic() + RELEASE_TIMEOUT_SECONDS
    while ray.available_resources().get("CPU", 0) < CPU_COUNT:
        assert time.monotonic() < deadline, ray.available_resources()
        time.sleep(0.2)


def test_sweep_leaves_existing_ray_unchanged_after_interrupt_and_resume(
    ray, tiny_dataset, tmp_path, capfd, monkeypatch
):
    monkeypatch.setattr(stages, "MAX_SMALL_POST_COUNT", 0)  # so that Ray Data runs
    data = {name: tiny_dataset / f"{name}.csv" for name in ("interactions", "items")}
    data["posts"] = pd.read_parquet(tiny_dataset / "posts.parquet")
    options = {
        "data": data,
        "data_config": tiny_dataset / "dataset.yaml",
        "out": tmp_path / "run",
        "settings": (*SETTINGS, f"store={tmp_path / 'store'}"),
    }
    expected_state = get_caller_state(ray)

    # `raised` keeps Tune's frames alive, as a notebook does.
    with pytest.raises(KeyboardInterrupt) as raised:
        sweep(**options, callbacks=[InterruptFirstEpoch()])
    wait_for_free_cpus(ray)
    del raised
    run = sweep(**options)

    wait_for_free_cpus(ray)
    assert get_caller_state(ray) == expected_state
    assert run.read_trials()["node"].iloc[-1] == ray.get_runtime_context().get_node_id()
    assert capfd.readouterr().out == ""
    assert "ray.data" in (run.folder / "ray.log").read_text()


def test_session_sends_code_and_environment_to_every_kind_of_worker(ray, tmp_path, monkeypatch):
    def describe_worker(*_arguments):
        import backdrop

        return {
            "is_uploaded": "py_modules_files" in backdrop.__file__,
            **{name: os.environ[name] for name in ("OMP_NUM_THREADS", "CALLER_VARIABLE")},
        }

    monkeypatch.setattr(ray_compat, "is_cluster_owner", lambda: False)
    descriptions = []

    with RayExecutor(RaySession(CallbackList(), tmp_path / "ray.log")) as executor:
        executor.run_calls("Describe", [RemoteCall(describe_worker, descriptions.append)], None)
        descriptions += dict(executor.map_jobs([describe_worker])).values()
        with executor.session.configure_tune():
            run_config = ray.tune.RunConfig(storage_path=str(tmp_path), verbose=0)
            data = ray.put([1])
            parameter_id = data.hex().encode()
            trainable = ray.tune.with_parameters(lambda _, data: describe_worker(), data=data)
            del data
            assert parameter_id in get_reference_ids(ray)
            (trial,) = ray.tune.Tuner(trainable, run_config=run_config).fit()
    descriptions.append({name: trial.metrics[name] for name in descriptions[0]})

    expected = {"is_uploaded": True, "OMP_NUM_THREADS": "1", "CALLER_VARIABLE": "kept"}
    assert descriptions == [expected] * 3
    assert parameter_id not in get_reference_ids(ray)
