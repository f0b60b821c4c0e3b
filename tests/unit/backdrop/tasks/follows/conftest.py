import pytest

from backdrop.api import load_run
from tests.support.cli_runner import invoke_sweep
from tests.support.follow_sweep import FOLLOW_SWEEP_OVERRIDES


@pytest.fixture(scope="session")
def follow_sweep(microblog_dataset, tmp_path_factory):
    """The `SweepOutput` of a sweep whose search space is inferred from the dataset."""
    return invoke_sweep(microblog_dataset, tmp_path_factory.mktemp("run"), *FOLLOW_SWEEP_OVERRIDES)


@pytest.fixture(scope="session")
def follow_run(follow_sweep):
    return load_run(follow_sweep.directory)
