"""Reads and validates the earlier run that the setting `warm_start` names."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import pyarrow.compute as pc

from backdrop.protocols.task_data import TaskData
from backdrop.runs.result_schema import Results
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import is_same_dataset
from recsys.errors import ConfigError, InputError

TIMESTAMP_COLUMN = "timestamp"  # of a prediction table, if its task splits by time


@dataclass(frozen=True)
class WarmStartRun:
    """A finished run. `trials` has the scored rows of its trials.parquet, best first."""

    files: RunFiles
    results: Results
    trials: Sequence[dict[str, Any]]

    @classmethod
    def from_location(cls, location: str) -> Self:
        """Read a directory or bucket URL, and raise `InputError` unless it is a finished run."""
        with _name_setting_in_errors():
            files = RunFiles.from_location(location)
            results = files.read_results()
            rows = files.read_table(files.trials_path).to_pylist()
        scored_rows = [row for row in rows if row["validation"] is not None]
        return cls(files, results, sorted(scored_rows, key=lambda row: -row["validation"]))

    def list_ranked_settings(self, variant_name: str) -> list[dict[str, Any]]:
        """Return the searched and pinned values of each trial of a variant, best trial first."""
        settings = self.results.record["settings"]
        return [
            {key: value if row.get(key) is None else row[key] for key, value in settings.items()}
            for row in self.trials
            if row["variant"] == variant_name
        ]

    def read_test_start(self) -> datetime | None:
        """Return the time of the first test request, or None if requests have no times."""
        with _name_setting_in_errors():
            table = self.files.read_table(self.files.get_predictions_path(self.results.best))
        if TIMESTAMP_COLUMN not in table.column_names:
            return None
        start: datetime = pc.min(table[TIMESTAMP_COLUMN]).as_py()
        return start


def validate_warm_start(location: str, task_data: TaskData) -> None:
    """Check that the run at `location` can start a sweep of `task_data`.

    Raises:
        InputError: If it is not a finished run, has none of the sweep's variants, or selected its
            trials on data from the sweep's test period or later.
    """
    run = WarmStartRun.from_location(location)
    earlier_names = dict.fromkeys(row["variant"] for row in run.trials)
    if not any(
        variant.setting_keys and variant.name in earlier_names
        for variant in task_data.list_variants()
    ):
        raise ConfigError(
            f"warm_start: {location} searched none of this sweep's variants; "
            f"it has {', '.join(earlier_names)}"
        )
    if is_same_dataset(run.results.record["data"], task_data.compute_fingerprints()):
        return  # the fingerprints include the split
    test_start = run.read_test_start()
    if test_start and (count := task_data.count_test_requests_before(int(test_start.timestamp()))):
        raise ConfigError(
            f"warm_start: {location} selected its trials on data until {test_start:%Y-%m-%d}, "
            f"which is later than {count:,} of this sweep's test requests and would bias their "
            "scores. Use a run whose test period starts no later than this one's, or set a later "
            "split.test_from"
        )


@contextmanager
def _name_setting_in_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise type(error)(f"warm_start: {error}") from None
