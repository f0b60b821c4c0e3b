"""The interfaces through which a task evaluates a model that was trained outside the run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import pyarrow as pa


@runtime_checkable
class ExternalScoresTask(Protocol):
    """An optional capability of a `Task`."""

    def evaluate_scores(self, scores: pa.Table) -> Mapping[int, pa.Table]:
        """Return the prediction table of each seed in `scores`, which has `SCORES_SCHEMA`.

        Raises:
            DataError: Unless each seed has exactly one score for each test candidate.
        """


class StoredEvaluation(Protocol):
    """A finished run's evaluation, rebuilt from a bundle without the dataset."""

    def iter_export_tables(self) -> Iterator[tuple[str, Iterable[pa.Table]]]:
        """Yield the name of each table that an external model may read, with its chunks."""

    def hash_candidates(self) -> Sequence[str]:
        """Return a hash of each test request's candidates, in the order of a prediction table."""

    def load_scoring_task(self, plugins: Sequence[str]) -> ExternalScoresTask:
        """Return a task with the run's built-in metrics, and those that `plugins` define.

        Raises:
            ConfigError: If the objective is unavailable, or a metric's code has changed.
        """
