"""Fixtures for unit and integration tests. None starts Ray or a subprocess."""

import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from backdrop.runtime import RaySession
from recsys.io.dataset import open_dataset
from recsys.io.follows.synthetic import MicroblogSettings, write_microblog
from recsys.io.loading import load_shop
from recsys.io.synthetic import SCALES, write_dataset
from tests.support.cli_runner import (
    ALL_SIGNALS_VARIANT,
    SMALL_MODEL_OVERRIDES,
    SMALL_SWEEP_OVERRIDES,
    invoke_command,
    invoke_sweep,
)
from tests.support.factories import copy_with_perturbed_future

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

UNIT_DIRECTORY = Path(__file__).parent / "unit"
SWEEP_FIXTURES = "all_signals_run", "completed_sweep"


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each file in one process, since its tests may share a server.

    The unit tests that use one of `SWEEP_FIXTURES` share a process, so that it is built once.
    """
    groups = {
        item.path: name
        for name in SWEEP_FIXTURES
        for item in items
        if name in item.fixturenames and item.path.is_relative_to(UNIT_DIRECTORY)
    }
    for item in items:
        group = groups.get(item.path, item.nodeid.partition("::")[0])
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def _use_temporary_cache(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cache")
    os.environ.pop("BACKDROP_STORE", None)
    os.environ.update(XDG_CACHE_HOME=str(directory), FENCE_LOG=str(directory / "fence.log"))


@pytest.fixture(autouse=True)
def _assert_only_loopback_used(_use_temporary_cache):
    yield
    log_path = Path(os.environ["FENCE_LOG"])
    assert not log_path.exists(), log_path.read_text()


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    """The directory of a four-week synthetic shop."""
    directory = tmp_path_factory.mktemp("tiny")
    write_dataset(SCALES["tiny"], directory)
    return directory


@pytest.fixture(scope="session")
def microblog_dataset(tmp_path_factory):
    """The directory of a synthetic dataset in the format of KDD Cup 2012."""
    directory = tmp_path_factory.mktemp("microblog")
    write_microblog(MicroblogSettings(users=1000, items=200), directory)
    return directory


@pytest.fixture(scope="session")
def completed_sweep(tiny_dataset, tmp_path_factory):
    """The `SweepOutput` of a small sweep over `tiny_dataset`."""
    return invoke_sweep(tiny_dataset, tmp_path_factory.mktemp("run"), *SMALL_SWEEP_OVERRIDES)


@pytest.fixture(scope="session")
def perturbed_sweep(tiny_dataset, tmp_path_factory):
    """Like `completed_sweep`, but with different data throughout the test period."""
    timeline = load_shop(open_dataset(tiny_dataset)).shop.timeline
    test_start, _ = timeline.get_split_range("test")
    dataset = tmp_path_factory.mktemp("perturbed") / "data"
    copy_with_perturbed_future(tiny_dataset, dataset, test_start)
    overrides = *SMALL_SWEEP_OVERRIDES, "refit=false"
    return invoke_sweep(dataset, tmp_path_factory.mktemp("run"), *overrides)


@pytest.fixture(scope="session")
def all_signals_run(tiny_dataset, tmp_path_factory):
    """The directory of a run whose `ALL_SIGNALS_VARIANT` reads every built-in signal."""
    overrides = (
        *SMALL_MODEL_OVERRIDES,
        f"variants=[{ALL_SIGNALS_VARIANT}]",
        "baselines=[popular]",
        "placebo=false",
        "trials=1",
        "seeds=1",
    )
    return invoke_sweep(tiny_dataset, tmp_path_factory.mktemp("run"), *overrides).directory


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    """The directory of a run with one trial. The module's later sweeps write a stub report."""
    from tests.support.minimal_sweep import create_minimal_run, skip_report_data  # loads torch

    with skip_report_data():
        yield create_minimal_run(tmp_path_factory.mktemp("run"))


@pytest.fixture
def minimal_run(original_run, tmp_path, monkeypatch):
    """A copy of `original_run` in the working directory, with a space in its name."""
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(original_run, tmp_path / "my run")


@pytest.fixture
def tracked_runs(monkeypatch):
    """The runs that are submitted to trackers. No tracker is started."""
    submitted_runs = []

    class RecordingClient:
        def __init__(self, _tracker, _run_directory, sweep):
            submitted_runs.append(sweep)

        submit_run = staticmethod(submitted_runs.append)
        close = abort = staticmethod(lambda *_: None)

    monkeypatch.setattr("backdrop.integrations.tracking.callback.TrackerClient", RecordingClient)
    return submitted_runs


@pytest.fixture
def expect_input_error(monkeypatch):
    """A function that runs a command, expects status 2 before Ray starts, and returns stderr."""

    def invoke_invalid_command(*arguments):
        monkeypatch.setattr(RaySession, "start", lambda _: pytest.fail("Ray was started"))
        command = invoke_command(*arguments, status=2)
        assert command.stdout == ""
        return command.stderr

    return invoke_invalid_command
