"""A sweep of one trial to extend, and helpers that read its files and printed commands."""

import re
import shlex
from contextlib import contextmanager

import pyarrow.parquet as pq
import pytest

from backdrop import api
from backdrop.report import page
from backdrop.tasks.purchases.task import PurchaseTask
from tests.support.cli_runner import invoke_sweep
from tests.support.format_1 import DIRECTORY

DATASET = DIRECTORY / "shop"
OVERRIDES = (
    "variants=[base]",
    "baselines=[]",
    "trials=1",
    "seeds=1",
    "placebo=false",
    "refit=false",
    "train.epochs=1",
    "vocab.size=40",
    "vectors.size=8",
)


@contextmanager
def skip_report_data():
    """Replace the report and the stream statistics, which take most of a minimal sweep's time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(page, "write_report", lambda run, _: run.report_path.write_text("report"))
        patch.setattr(PurchaseTask, "compute_daily_statistics", lambda _: [])
        patch.setattr(PurchaseTask, "compute_artifacts", lambda *_: {})
        yield


def create_minimal_run(directory):
    """Write a run whose `--data` is relative to a directory in which no test runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(DIRECTORY)
        return invoke_sweep(DATASET.name, directory, *OVERRIDES).directory


def raise_divergence(_task, _spec):
    raise FloatingPointError("the loss is NaN")
    yield  # `fit` is a generator


def read_trials(directory):
    columns = ["variant", "trial", "validation", "seconds"]
    return pq.read_table(directory / "trials.parquet", columns=columns).to_pylist()


def read_settings(directory):
    return api.load_run(directory).results.record["settings"]


def find_command(text, pattern):
    """Return the arguments of the one printed command that matches `pattern`."""
    (command,) = [
        line for line in re.findall(r"(?m)^  backdrop .*", text) if re.search(pattern, line)
    ]
    return shlex.split(command)[1:]
