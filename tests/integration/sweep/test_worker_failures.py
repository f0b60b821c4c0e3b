"""Trials whose Ray workers crash, run out of memory or read a corrupt store entry."""

import os
import signal
import time
from collections import Counter
from functools import partial

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.callbacks import CallbackList
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.runtime import RayExecutor, RaySession
from backdrop.storage import ArtifactStore, CorruptEntryError
from backdrop.storage.maintenance import retry_on_corruption
from backdrop.sweep.driver import run_sweep
from recsys.settings import Settings
from tests.support import fake_task
from tests.support.fake_task import FakeSettings, FakeTask

MEMORY_HEADROOM_BYTES = 3 * 2**30


@pytest.fixture
def _pickle_fake_task_by_value():
    """Workers cannot import the tests."""
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(fake_task)
    yield
    cloudpickle.unregister_pickle_by_value(fake_task)


def make_crashing_task(attempts_path):
    """Return a task that appends `variant x seed` to `attempts_path`, and then fails by `x`.

    x = 1 reads a corrupt entry once, 2 crashes once on each seed, 4 fails to allocate, 5 always
    crashes, and 6 exceeds Ray's memory limit. The class is local, so it is pickled by value.
    """

    class CrashingTask(FakeTask):
        def fit(self, spec):
            x = spec.settings[FakeSettings].x
            attempt = f"{spec.variant} {x} {spec.seed}"
            with attempts_path.open("a") as file:
                file.write(attempt + "\n")
            is_first_attempt = attempts_path.read_text().splitlines().count(attempt) == 1
            if attempt == "control 1 0" and is_first_attempt:
                raise CorruptEntryError("stage/key", "corrupt")
            for epoch in super().fit(spec):
                if x == 4 or spec.variant == "harmful":
                    np.empty(2**60, np.uint8)
                allocations = []
                while x == 6 and len(allocations) < 100:  # Ray should kill the worker before 50
                    allocations.append(np.ones(2**26, np.uint8))
                    time.sleep(0.03)
                yield epoch
                if x == 5 or (x == 2 and is_first_attempt):
                    os.kill(os.getpid(), signal.SIGKILL)

    return CrashingTask()


@pytest.mark.usefixtures("_pickle_fake_task_by_value")
def test_run_sweep_retries_lost_trials_and_isolates_repeated_failures(tmp_path, monkeypatch):
    memory = psutil.virtual_memory()
    threshold = (memory.total - memory.available + MEMORY_HEADROOM_BYTES) / memory.total
    monkeypatch.setenv("RAY_memory_usage_threshold", str(threshold))
    attempts_path = tmp_path / "attempts"
    task = make_crashing_task(attempts_path)
    settings = Settings([SweepSettings(trials=5, parallel=1, seeds=1), FakeSettings()])
    space = SearchSpace("fake", settings, {"fake.x": (1, 2, 4, 5, 6)})
    variants = [
        fake_task.make_control_variant(max_epochs=3, patience=3),
        fake_task.make_fused_variant("harmful"),
    ]
    run = RunDirectory(tmp_path / "run")

    with (
        run.acquire_for_sweep(RunSpec("sweep", settings={}, search={}, data={})),
        RayExecutor(RaySession(CallbackList(), run.log_path)) as executor,
    ):
        sweep = partial(run_sweep, task, space, variants, run, executor)
        retry_on_corruption(ArtifactStore(None), [], sweep)

    attempt_counts = Counter(attempts_path.read_text().splitlines())
    del attempt_counts["harmful 1 0"]  # it may have been running when the corrupt entry was read
    assert attempt_counts == {
        "control 1 0": 2,
        "control 2 0": 2,
        "control 4 0": 1,
        "control 5 0": 3,
        "control 6 0": 3,
        "control 2 1": 2,
    }
    trials = {trial["fake.x"]: trial for trial in pq.read_table(run.trials_path).to_pylist()}
    assert (trials[2]["curve"], trials[2]["failure"]) == ([2, 3, 0], None)
    assert trials[4]["failure"].startswith("ran out of memory: Unable to allocate")
    results = run.read_results()
    assert list(results) == ["control"]
    assert sorted(results.cautions) == [
        "control: 1 of 5 trials failed: its worker died (3 attempts).",
        "control: 1 of 5 trials failed: ran out of memory (3 attempts).",
        "control: 1 of 5 trials failed: ran out of memory.",
        "harmful is left out of the results, since it has no finished trial.",
        "harmful: 1 of 1 trials failed: ran out of memory.",
    ]
