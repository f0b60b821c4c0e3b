"""The layout of a run's files, and their transfer to and from a bucket."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.config.formatting import format_advice
from backdrop.runs.formats import RUN_FORMAT, read_dataclass
from backdrop.runs.mirror import BucketMirror
from backdrop.runs.result_schema import Results, RunMetadata, StreamStatistics
from backdrop.runs.run_spec import format_extend_command
from backdrop.storage.atomic import remove_path, replace_atomically
from backdrop.storage.local_cache import get_cache_directory, get_local_copy_directory
from recsys.errors import ConfigError, CorruptArtifactError
from recsys.paths.storage_path import StoragePath


@dataclass(frozen=True)
class RunFiles:
    """A run's settings, journal, results and models.

    Attributes:
        local_path: The directory in which files are read and written.
        mirror: For a run in a bucket, the mirror whose working copy is `local_path`.
    """

    local_path: Path
    mirror: BucketMirror | None = None

    @classmethod
    def from_location(cls, location: str | Path, writable: bool = False) -> Self:
        """Open a directory or a bucket URL.

        A `writable` run has a separate working copy, so that readers' downloads can't alter it.
        """
        root = StoragePath.from_location(location)
        if not root.scheme:
            return cls(Path(root.path))
        local_path = get_local_copy_directory(root)
        if writable:
            local_path = get_cache_directory() / "writing" / local_path.name
        return cls(local_path, BucketMirror(root, local_path))

    @property
    def root(self) -> StoragePath:
        """The run's directory or bucket prefix."""
        return self.mirror.remote_root if self.mirror else StoragePath(str(self.local_path))

    @property
    def metadata_path(self) -> Path:
        return self.local_path / "run.json"

    @property
    def journal_path(self) -> Path:
        return self.local_path / "journal.log"

    @property
    def restarts_path(self) -> Path:
        """How often each variant's trials were discarded. A rollback doesn't restore it."""
        return self.local_path / "restarts.json"

    @property
    def results_path(self) -> Path:
        """results.json, which exists only while it matches the models and predictions."""
        return self.local_path / "results.json"

    @property
    def log_path(self) -> Path:
        return self.local_path / "ray.log"

    @property
    def trials_path(self) -> Path:
        return self.local_path / "trials.parquet"

    @property
    def stream_statistics_path(self) -> Path:
        return self.local_path / "stream.json"

    @property
    def report_path(self) -> Path:
        return self.local_path / "report.html"

    @property
    def tables_directory(self) -> Path:
        return self.local_path / "tables"

    @property
    def checkpoints_directory(self) -> Path:
        return self.local_path / "checkpoints"

    @property
    def predictions_directory(self) -> Path:
        return self.local_path / "predictions"

    @property
    def external_directory(self) -> Path:
        """The scores of the models that were trained elsewhere, as NAME.parquet."""
        return self.local_path / "external"

    @property
    def rollback_directory(self) -> Path:
        """The state to restore if the extension that is in progress doesn't finish."""
        return self.local_path / "rollback"

    @property
    def rollback_metadata_path(self) -> Path:
        """The run.json to restore. It is written last, so it marks the directory as complete."""
        return self.rollback_directory / self.metadata_path.name

    @property
    def trial_output_paths(self) -> list[Path]:
        return [self.journal_path, self.checkpoints_directory, self.predictions_directory]

    def get_checkpoint_path(self, variant: str, trial: int, seed: int, fold: str = "") -> Path:
        """Return a checkpoint of the first fold, or of the later one that has the label `fold`."""
        return self.checkpoints_directory / fold / f"{variant}.{trial}.{seed}.safetensors"

    def get_bundle_path(self, variant: str) -> Path:
        return self.local_path / "models" / variant

    def get_predictions_path(self, variant: str) -> Path:
        return self.predictions_directory / f"{variant}.parquet"

    def get_artifact_path(self, artifact: str, variant: str) -> Path:
        return self.predictions_directory / artifact / f"{variant}.parquet"

    def download_path(self, path: Path) -> Path:
        """Update a file or directory from the bucket, if the run is in one, and return `path`."""
        if self.mirror:
            self.mirror.download_path(path)
        return path

    def upload_path(self, path: Path) -> None:
        """Upload a file or directory to the bucket, if the run is in one."""
        if self.mirror:
            self.mirror.upload_path(path)

    @contextmanager
    def write_and_upload(self, target: Path) -> Iterator[Path]:
        """Yield a temporary path, then atomically move it to `target` and upload it."""
        with replace_atomically(target) as path:
            yield path
        self.upload_path(target)

    def save_bytes(self, target: Path, content: bytes) -> None:
        """Write the file `target` atomically, and upload it."""
        with self.write_and_upload(target) as path:
            path.write_bytes(content)

    def remove_path(self, path: Path) -> None:
        remove_path(path)
        self.upload_path(path)

    def remove_results(self) -> None:
        for path in (self.results_path, self.report_path, self.tables_directory):
            self.remove_path(path)

    def read_metadata(self) -> RunMetadata:
        """Read the local run.json: the settings, the command and the package versions."""
        return read_dataclass(RunMetadata, self.metadata_path, RUN_FORMAT)

    def read_committed_metadata(self) -> RunMetadata:
        """Download and read run.json as it was before any unfinished extension."""
        self._check_is_run()
        if self.download_path(self.rollback_metadata_path).is_file():
            return read_dataclass(RunMetadata, self.rollback_metadata_path, RUN_FORMAT)
        return self.read_metadata()

    def has_file(self, path: Path) -> bool:
        """Return whether the run has the file `path`, without downloading it."""
        return (self.root / str(path.relative_to(self.local_path))).is_file()

    def read_results(self) -> Results:
        self._check_is_run()
        if not self.download_path(self.results_path).is_file():
            message = f"the sweep in {self.root} hasn't finished. To resume it:"
            raise ConfigError(format_advice(message, self.format_resume_command()))
        return read_dataclass(Results, self.results_path, RUN_FORMAT)

    def format_resume_command(self) -> str:
        """Return the command that finishes the run, without any uncommitted extension."""
        return format_extend_command(self.root, self.read_committed_metadata())

    def read_table(self, path: Path) -> pa.Table:
        """Download and read one of the run's Parquet files."""
        try:
            return pq.read_table(self.download_path(path))
        except (OSError, pa.ArrowException) as error:
            cause = "it is missing" if isinstance(error, FileNotFoundError) else error
            raise CorruptArtifactError(f"can't read {path}: {cause}") from None

    def read_stream_statistics(self) -> StreamStatistics:
        path = self.download_path(self.stream_statistics_path)
        return read_dataclass(StreamStatistics, path, RUN_FORMAT)

    def _check_is_run(self) -> None:
        if not self.download_path(self.metadata_path).is_file():
            raise ConfigError(f"{self.root} is not a run: it has no run.json")
