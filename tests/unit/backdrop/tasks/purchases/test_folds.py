"""The split that a sweep's settings select."""

import pytest

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.run_directory import RunDirectory
from backdrop.tasks.purchases.folds import describe_folds
from backdrop.tasks.sweep_job import SweepJob
from recsys.errors import InputError
from recsys.io.synthetic import SynthSettings, write_dataset


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """A shop of 60 days from 1 June 2017, with no split in dataset.yaml."""
    directory = tmp_path_factory.mktemp("shop")
    settings = SynthSettings(days=60, posts=100, words=100, items=100, users=20, purchases=1000)
    write_dataset(settings, directory)
    return directory


def open_job(dataset, directory, *overrides):
    return SweepJob.from_request(DataRequest(None, overrides, dataset, CallbackList()), directory)


def get_split_days(job):
    data = job.task_data
    (fold,) = describe_folds(data.require_shop().shop.timeline, data.dataset, data.settings)
    return fold.validation_from[5:10], fold.test_from[5:10]


@pytest.mark.parametrize(
    ("overrides", "expected_days"),
    [
        pytest.param([], ("06-26", "07-03"), id="28 test days"),
        pytest.param(["backtest.max_test_days=14"], ("07-10", "07-17"), id="lower maximum"),
        pytest.param(["backtest.max_test_days=56"], ("06-22", "06-29"), id="21 training days"),
        pytest.param(["split.test_until=2017-07-10"], ("06-19", "06-26"), id="short data"),
        pytest.param(["split.test_from=2017-07-20"], ("07-13", "07-20"), id="test date"),
        pytest.param(
            ["split.validation_from=2017-07-05"], ("07-05", "07-17"), id="validation date"
        ),
    ],
)
def test_sweep_job_selects_split(dataset, tmp_path, overrides, expected_days):
    assert get_split_days(open_job(dataset, tmp_path, *overrides)) == expected_days


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("split.test_from=soon", r"split\.test_from"),
        ("split.test_from=2018-01-01", "split is empty"),
        ("backtest.folds=29", "exceeds the 28 test days"),
    ],
)
def test_sweep_job_rejects_invalid_split(dataset, tmp_path, override, expected_message):
    with pytest.raises(InputError, match=expected_message):
        open_job(dataset, tmp_path, override)


def test_sweep_job_keeps_split_of_started_run(dataset, tmp_path):
    started = open_job(dataset, tmp_path, "backtest.max_test_days=14")
    run = RunDirectory(tmp_path)
    with run.acquire_for_sweep(started.spec):
        run.journal_path.touch()

    resumed = open_job(dataset, tmp_path)
    changed = open_job(dataset, tmp_path, "backtest.max_test_days=20")

    assert get_split_days(resumed) == get_split_days(started)
    assert run.check_resumable(resumed.spec) == "current"
    with pytest.raises(InputError, match=r"different sweep \(data\.split"):
        run.check_resumable(changed.spec)
