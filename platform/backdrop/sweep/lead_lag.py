"""Adds the stream's lead over demand to a run's stream.json."""

from dataclasses import replace
from typing import Protocol, runtime_checkable

from backdrop.protocols.executor import Executor
from backdrop.protocols.task import Task
from backdrop.runs.formats import write_dataclass
from backdrop.runs.result_schema import LeadLag
from backdrop.runs.run_directory import RunDirectory


@runtime_checkable
class LeadLagTask(Protocol):
    """An optional capability of a `StreamTask` whose requests have times."""

    def measure_lead_lag(self, executor: Executor) -> LeadLag:
        """Return how far the stream leads or lags demand, for the report."""


def add_lead_lag(task: Task, run: RunDirectory, executor: Executor) -> None:
    """Add `lead_lag` to the stream.json of a swept `run`, unless it has it or has no posts."""
    if not isinstance(task, LeadLagTask):
        return
    statistics = run.read_stream_statistics()
    if statistics.days and statistics.lead_lag is None:
        statistics = replace(statistics, lead_lag=task.measure_lead_lag(executor))
        write_dataclass(run.stream_statistics_path, statistics)
        run.upload_path(run.stream_statistics_path)
