import operator
import os
import socket
from contextlib import ExitStack, suppress
from functools import partial

import pyarrow as pa
import pytest
import torch
from threadpoolctl import ThreadpoolController

from backdrop.config.cluster_settings import ClusterSettings
from backdrop.config.search_space import SweepSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import FilePipeline, RemoteCall
from backdrop.runtime import LocalExecutor, create_executor, thread_limits
from backdrop.storage import ArtifactStore
from recsys.errors import ConfigError, SignalError
from recsys.settings import Settings
from tests.support.fake_task import FakeSettings, FakeTask
from tests.support.recording_callback import RecordingCallback

SETTINGS = Settings([SweepSettings(), FakeSettings()])


class FixedTrialSource:
    """Runs one trial of two epochs for each value of `fake.x`."""

    def __init__(self, x_values):
        self._x_values = list(x_values)
        self.curves = {}
        self.failures = {}
        self.nodes = set()

    def start_trial(self, trial_id):
        if not self._x_values:
            return None
        self.curves[trial_id] = []
        return {"variant": "control", "params": {"fake.x": self._x_values.pop(0)}}

    def report_epoch(self, trial_id, validation, node):
        self.nodes.add(node)
        self.curves[trial_id].append(validation["score"])
        return len(self.curves[trial_id]) < 2

    def fail_trial(self, trial_id, reason):
        self.failures[trial_id] = reason


class FailingTask:
    def __init__(self, error):
        self._error = error

    def fit(self, spec):
        yield from ()
        raise self._error


def run_trials(task, x_values):
    source = FixedTrialSource(x_values)
    LocalExecutor().run_trials(source, task, SETTINGS, len(x_values), uses_gpu=False)
    return source


def test_run_calls_handles_each_result_and_reports_one_stage():
    recorder = RecordingCallback()
    results = []
    calls = [RemoteCall(partial(operator.mul, factor), results.append) for factor in (2, 3)]

    LocalExecutor(CallbackList([recorder])).run_calls("Multiply", calls, 5)

    assert results == [10, 15]
    event_names = [event[0] for event in recorder.events]
    assert event_names == ["stage_start", "stage_progress", "stage_progress", "stage_end"]
    [(stage,)] = recorder.list_arguments("stage_start")
    assert (stage.label, stage.step_count) == ("Multiply", 2)


def test_run_calls_reports_no_stage_without_calls():
    recorder = RecordingCallback()

    LocalExecutor(CallbackList([recorder])).run_calls("Nothing", [], None)

    assert recorder.events == []


def test_map_jobs_yields_each_result_before_running_next_job():
    results = LocalExecutor().map_jobs([lambda: "a", lambda: "b", lambda: 1 / 0])

    assert [next(results), next(results)] == [(0, "a"), (1, "b")]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_scatter_shards_maps_each_job_in_shard_order():
    map_shards = LocalExecutor().scatter_shards([[1, 2], [], [4]])

    assert map_shards(sum) == [3, 0, 4]
    assert map_shards(len) == [2, 0, 1]


def test_run_pipeline_yields_rows_of_every_chunk():
    chunks = {"a": [b"x", b"yy"], "empty": [], "b": [b"zzz"]}
    pipeline = FilePipeline(
        keys=list(chunks),
        read_chunks=lambda key: iter(chunks[key]),
        process_chunk=lambda key, chunk: pa.table({"key": [key], "size": [len(chunk)]}),
        reader_count=2,
    )

    rows = list(LocalExecutor().run_pipeline(pipeline))

    assert [(row["key"], row["size"]) for row in rows] == [("a", 1), ("a", 2), ("b", 3)]


def test_run_trials_trains_until_source_stops_and_continues_after_failure():
    source = run_trials(FakeTask(), [1, 3, 5])

    assert source.curves == {"0": [1, 2], "1": [3], "2": [5, 6]}
    assert source.failures == {"1": "diverged: the loss is NaN"}
    assert source.nodes == {socket.gethostname()}


@pytest.mark.parametrize(
    ("error", "expected_reason"),
    [
        (SignalError("wrong shape"), "invalid signal: wrong shape"),
        (MemoryError(), "ran out of memory"),
        (RuntimeError("CUDA out of memory\nDetails"), "ran out of memory: CUDA out of memory"),
    ],
)
def test_run_trials_fails_trial_for_error_caused_by_settings(error, expected_reason):
    assert run_trials(FailingTask(error), [1]).failures == {"0": expected_reason}


def test_run_trials_propagates_other_errors():
    with pytest.raises(KeyError):
        run_trials(FailingTask(KeyError("bug")), [1])


@pytest.mark.parametrize(
    ("ray_settings", "address"), [({"cpus": 1}, None), ({"gpus": 0.0}, None), ({}, "auto")]
)
def test_create_executor_rejects_ray_options_for_local_executor(tmp_path, ray_settings, address):
    settings = ClusterSettings(executor="local", **ray_settings)

    with pytest.raises(ConfigError, match="executor=local uses no Ray"):
        create_executor(settings, ArtifactStore(None), CallbackList(), tmp_path / "log", address)


def read_thread_counts():
    pool_counts = {library["num_threads"] for library in ThreadpoolController().info()}
    return {
        torch.get_num_threads(),
        pa.cpu_count(),
        int(os.environ["OMP_NUM_THREADS"]),
        *pool_counts,
    }


@pytest.fixture
def _use_three_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with ExitStack() as stack:
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(pa.set_cpu_count, pa.cpu_count())
        stack.enter_context(ThreadpoolController().limit(limits=3))
        torch.set_num_threads(3)
        pa.set_cpu_count(3)
        yield


@pytest.mark.usefixtures("_use_three_threads")
def test_local_executor_limits_threads_and_restores_them_after_error():
    with suppress(KeyboardInterrupt), LocalExecutor():
        counts = read_thread_counts()
        raise KeyboardInterrupt

    assert (counts, read_thread_counts()) == ({1}, {3})


@pytest.mark.usefixtures("_use_three_threads")
def test_local_executor_unlimits_library_loaded_while_it_ran(monkeypatch):
    controllers = iter([ThreadpoolController().select(user_api="openmp"), ThreadpoolController()])
    monkeypatch.setattr(thread_limits, "ThreadpoolController", lambda: next(controllers))

    with LocalExecutor():
        ThreadpoolController().limit(limits=1, user_api="blas")  # as when it reads the variable

    assert read_thread_counts() == {3}
