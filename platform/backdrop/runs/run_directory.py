"""Locking a run for one sweep, and deciding whether the sweep can resume it."""

import platform
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from backdrop.config.formatting import format_advice
from backdrop.runs.extension import list_trained_variants, prepare_extension, roll_back_extension
from backdrop.runs.formats import RUN_FORMAT
from backdrop.runs.result_schema import Results
from backdrop.runs.run_files import RunFiles
from backdrop.runs.run_spec import RunSpec, get_method_version
from backdrop.storage.atomic import make_directories, remove_path, translate_disk_errors, write_json
from recsys.errors import ConfigError, InputError, ResourceError

RECORDED_PACKAGES = (
    "backdrop",
    "ray",
    "torch",
    "optuna",
    "numba",
    "numpy",
    "pyarrow",
    "fugashi",
)

type MethodState = Literal["current", "finished", "restart"]
OLDER_METHOD_NOTICES = {
    "finished": "This run was finished by an older release, which trained and evaluated "
    "differently. It is left as it is: give another --out to sweep with this release.",
    "restart": "This run was begun by an older release, whose scores can't be compared with this "
    "one's. Its search starts again, and its old trials go to archive/ in the run.",
}


class RunDirectory(RunFiles):
    """A run's files, with the operations by which a sweep starts or resumes the run."""

    @contextmanager
    def acquire_for_sweep(self, spec: RunSpec) -> Iterator[MethodState]:
        """Lock the run, record `spec` in it, and yield the result of `check_resumable`.

        If `spec` adds to the run's lists, the addition is rolled back when the context exits,
        unless `commit_extension` was called.

        Raises:
            ConfigError: If `check_resumable` rejects the directory, or it isn't writable.
            ResourceError: If another sweep holds the lock.
        """
        self._check_no_foreign_files()
        with ExitStack() as stack:
            self._acquire_lock(stack)
            state = self._check_and_recover_journal(spec)
            roll_back_extension(self)  # of a sweep that was killed
            withdrawn: dict[str, str] = {}
            if state == "restart":
                self._archive_search()
            elif state == "current" and self.journal_path.exists():
                withdrawn = prepare_extension(self, spec)
            if state != "finished":
                self._write_metadata(spec, withdrawn)
            if self.mirror:
                stack.callback(self._clean_up_mirror)
            try:
                yield state
            finally:
                # An error here must not mask the sweep's. The next sweep repeats the rollback.
                with suppress(InputError):
                    roll_back_extension(self)

    @contextmanager
    def acquire_for_update(self) -> Iterator[Results]:
        """Lock a finished run, and yield its results.

        Raises:
            ConfigError: If the run or an extension of it is unfinished, or it isn't writable.
            ResourceError: If a sweep holds the lock.
        """
        if not self.has_file(self.metadata_path):  # locking would create the directory
            raise ConfigError(f"{self.root} is not a run: it has no run.json")
        with ExitStack() as stack:
            self._acquire_lock(stack)
            if self.mirror:
                self.download_path(self.log_path)  # else the cleanup would delete the bucket's
                stack.callback(self._clean_up_mirror)
            if self.has_file(self.rollback_metadata_path):
                message = f"an extension of {self.root} was interrupted. To roll it back:"
                raise ConfigError(format_advice(message, self.format_resume_command()))
            yield self.read_results()

    def check_resumable(self, spec: RunSpec) -> MethodState:
        """Download the run, and raise `ConfigError` unless it is empty or `spec` extends it.

        Returns:
            `current` unless the run has scores of an older method. Then `finished` if it has
            results for the budget of `spec`, and `restart` if not.
        """
        self._check_no_foreign_files()
        self.download_path(self.local_path)
        if not any(path.exists() for path in self.trial_output_paths):  # nothing to conflict with
            return "current"
        metadata = self.read_committed_metadata()
        # Reading the journal loads Optuna, so it is read only if the result depends on it.
        differences = spec.list_differences(metadata) and spec.list_differences(
            metadata, list_trained_variants(self, metadata)
        )
        if differences:
            raise ConfigError(
                f"{self.root} holds a different sweep ({'; '.join(differences)}): "
                "give another --out"
            )
        stored_version = get_method_version(metadata)
        if stored_version > spec.method_version:
            raise ConfigError(f"{self.root} was swept by a newer release: upgrade Backdrop")
        if stored_version == spec.method_version:
            return "current"
        if self.results_path.exists() and spec.has_same_budget(self.read_results().record):
            return "finished"
        return "restart"

    def _check_no_foreign_files(self) -> None:
        if self.mirror and self.root.is_file():
            raise ConfigError(f"{self.root} is a file: give another --out")
        children = self.root.list_children()
        names = {child.name for child in children if not child.name.startswith(".")}
        if names and self.metadata_path.name not in names:
            raise ConfigError(f"{self.root} holds other files and is not a run: give another --out")

    def _acquire_lock(self, stack: ExitStack) -> None:
        locked_error = ResourceError(f"another sweep is writing to {self.root}")
        try:
            with translate_disk_errors(self.local_path):
                make_directories(self.local_path)
                stack.enter_context(FileLock(self.local_path / ".lock", blocking=False))
        except Timeout:
            raise locked_error from None
        except OSError as error:
            raise ConfigError(f"can't write a run to {self.local_path}: {error.strerror}") from None
        if self.mirror and not stack.enter_context(self.mirror.acquire_write_lease()):
            raise locked_error

    def _check_and_recover_journal(self, spec: RunSpec) -> MethodState:
        """Call `check_resumable`, and keep any journal lines that the last sweep didn't upload."""
        journal_path = self.journal_path
        local_journal = journal_path.read_bytes() if self.mirror and journal_path.exists() else b""
        if not local_journal:
            return self.check_resumable(spec)
        try:
            state = self.check_resumable(spec)  # replaces the journal with the bucket's
        except BaseException:
            journal_path.write_bytes(local_journal)
            raise
        if journal_path.exists() and local_journal.startswith(journal_path.read_bytes()):
            self.save_bytes(journal_path, local_journal)
        return state

    def _write_metadata(self, spec: RunSpec, withdrawn: Mapping[str, str]) -> None:
        versions = {"python": platform.python_version()}
        versions |= {package: version(package) for package in RECORDED_PACKAGES}
        metadata = {"format": RUN_FORMAT, **spec.to_json(), "versions": versions}
        if withdrawn:
            metadata["withdrawn"] = withdrawn
        write_json(self.metadata_path, metadata)
        self.upload_path(self.metadata_path)

    def _archive_search(self) -> None:
        """Move the trials and weights of an older method to archive/. This is idempotent."""
        archive = self.local_path / "archive" / f"method-{get_method_version(self.read_metadata())}"
        # The results and models stay in use until new ones replace them.
        for path in (self.metadata_path, self.results_path, *self.trial_output_paths):
            for file in filter(Path.is_file, [path, *path.rglob("*")]):
                with self.write_and_upload(archive / file.relative_to(self.local_path)) as new_path:
                    shutil.copyfile(file, new_path)
        for path in self.trial_output_paths:
            self.remove_path(path)

    def _clean_up_mirror(self) -> None:
        with suppress(InputError):  # must not mask the error that ended the sweep
            self.upload_path(self.log_path)
        for path in set(self.local_path.glob("[!.]*")) - {self.journal_path}:
            remove_path(path)
