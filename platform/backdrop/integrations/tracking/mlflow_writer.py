"""Writes a sweep as an MLflow run, with a child run for each trial."""

import json
import os
import re
import tempfile
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from backdrop.integrations.tracking.tracked_run import DEFAULT_PROJECT, TrackedRun, TrackerWriter

if TYPE_CHECKING:  # MLflow reads its environment variables when it is imported
    from mlflow import MlflowClient
    from mlflow.entities import Run

KEY_TAG = "backdrop.key"
FAILURE_TAG = "backdrop.failure"
REVISION_TAG = "backdrop.revision"
PARENT_TAG = "mlflow.parentRunId"
MAX_VALUE_LENGTH = 5000  # MLflow limits parameters and tags
MLFLOW_STATUSES = {
    "running": "RUNNING",
    "complete": "FINISHED",
    "pruned": "FINISHED",
    "failed": "FAILED",
    "interrupted": "KILLED",
}
_SYMBOL_NAMES = str.maketrans({"@": "_at_", "+": "_plus_", "~": "_without_"})


class MlflowWriter(TrackerWriter):
    """Finds existing runs by a tag, so the store alone determines what remains to be written."""

    def __init__(self, run_directory: Path) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        # By default a refused connection is retried for minutes. `TrackerClient` retries too.
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
        import mlflow

        self.destination = mlflow.get_tracking_uri()
        uri = urlsplit(self.destination)
        self.is_remote = uri.scheme not in ("", "file", "sqlite") or uri.path == "databricks"
        self._sweep_run_id: str | None = None
        self._stored_runs: dict[str, Run] = {}  # by key, as of the last change of status
        self._epoch_counts: dict[str, int] = {}  # by key

    @cached_property
    def _client(self) -> MlflowClient:
        from mlflow import MlflowClient

        return MlflowClient()

    def write_run(self, run: TrackedRun) -> None:
        if not self._sweep_run_id:
            self._open_sweep(run)
        stored = self._stored_runs.get(run.key) or self._create_run(run)
        if run.kind == "trial" and stored.data.tags.get(REVISION_TAG) == run.revision:
            return
        run_id = stored.info.run_id
        self._write_values(run, stored)
        if run.files:
            with tempfile.TemporaryDirectory() as directory:
                run.write_files(Path(directory))
                self._client.log_artifacts(run_id, directory)
        status = MLFLOW_STATUSES[run.status]
        if run.status != "running":
            self._client.set_terminated(run_id, status)
        elif stored.info.status != status:
            self._client.update_run(run_id, status)
        elif run.history:
            return  # an epoch costs one request
        self._client.set_tag(run_id, REVISION_TAG, run.revision, synchronous=True)
        self._stored_runs[run.key] = self._client.get_run(run_id)

    def _open_sweep(self, sweep: TrackedRun) -> None:
        """Find or create the run of `sweep`, and find those of its trials."""
        self._experiment_id = self._get_experiment_id()
        self._load_runs(KEY_TAG, sweep.key)
        stored = self._stored_runs.get(sweep.key) or self._create_run(sweep)
        self._sweep_run_id = stored.info.run_id
        self._load_runs(PARENT_TAG, stored.info.run_id)

    def _get_experiment_id(self) -> str:
        from mlflow import MlflowException

        name = os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (experiment_id := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return experiment_id
        name = name or DEFAULT_PROJECT
        if experiment := self._client.get_experiment_by_name(name):
            return str(experiment.experiment_id)
        try:
            return self._client.create_experiment(name)
        except MlflowException:
            if experiment := self._client.get_experiment_by_name(name):  # another sweep's
                return str(experiment.experiment_id)
            raise

    def _load_runs(self, tag: str, value: str) -> None:
        """Add the runs whose `tag` is `value` to `_stored_runs`."""
        page_token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], f"tags.`{tag}` = '{value}'", page_token=page_token
            )
            self._stored_runs |= {
                stored.data.tags[KEY_TAG]: stored for stored in page if KEY_TAG in stored.data.tags
            }
            if not (page_token := page.token):
                return

    def _create_run(self, run: TrackedRun) -> Run:
        tags = {KEY_TAG: run.key}
        if self._sweep_run_id:
            tags[PARENT_TAG] = self._sweep_run_id
        stored = self._client.create_run(self._experiment_id, tags=tags, run_name=run.name)
        self._stored_runs[run.key] = stored
        return stored

    def _write_values(self, run: TrackedRun, stored: Run) -> None:
        """Write the parameters, tags and metrics of `run` that differ from those `stored`."""
        from mlflow.entities import Metric, Param, RunTag

        params = _format_values(run.params)
        # MLflow can't change a parameter, so a value that may change or has changed is a tag.
        tags = _format_values(run.mutable_params) | {
            key: value
            for key, value in params.items()
            if stored.data.params.get(key, value) != value
        }
        tags |= _format_values(
            {f"backdrop.{key}": value for key, value in {**run.tags, "status": run.status}.items()}
        )
        timestamp = int(time.time() * 1000)
        epoch_count = self._count_stored_epochs(run, stored)
        metrics = [
            Metric(_format_key(key), value, timestamp, epoch)
            for epoch, values in run.list_epochs_after(epoch_count)
            for key, value in values.items()
        ]
        metrics += [
            Metric(_format_key(key), value, timestamp, run.summary_step)
            for key, value in run.summary.items()
            if stored.data.metrics.get(_format_key(key)) != value
        ]
        self._client.log_batch(
            stored.info.run_id,
            metrics,
            [Param(key, value) for key, value in params.items() if key not in stored.data.params],
            [RunTag(key, text) for key, text in tags.items() if stored.data.tags.get(key) != text],
            synchronous=True,
        )
        if FAILURE_TAG in stored.data.tags and FAILURE_TAG not in tags:  # it was resumed
            self._client.delete_tag(stored.info.run_id, FAILURE_TAG)
            del stored.data.tags[FAILURE_TAG]  # `stored` is kept between epochs
        self._epoch_counts[run.key] = max(epoch_count, len(run.history))

    def _count_stored_epochs(self, run: TrackedRun, stored: Run) -> int:
        if run.key in self._epoch_counts:
            return self._epoch_counts[run.key]
        if run.kind == "sweep":
            return 0
        return max(
            (
                metric.step
                for key in stored.data.metrics
                if key.startswith("validation/")
                for metric in self._client.get_metric_history(stored.info.run_id, key)
            ),
            default=0,
        )


def _format_key(key: str) -> str:
    """Replace the characters that MLflow rejects: `ndcg@10` becomes `ndcg_at_10`."""
    return re.sub(r"[^\w./: -]", "_", key.translate(_SYMBOL_NAMES))


def _format_values(values: Mapping[str, Any]) -> dict[str, str]:
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in values.items()
    }
    return {_format_key(key): text[:MAX_VALUE_LENGTH] for key, text in texts.items()}
