"""Listing and deleting the studies of a run's Optuna journal. Each study is one variant's."""

import tempfile
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backdrop.runs.formats import RUN_FORMAT, read_dataclass, write_dataclass
from backdrop.runs.run_files import RunFiles
from recsys.errors import CorruptArtifactError

if TYPE_CHECKING:  # Optuna takes a second to load
    from optuna.storages import BaseStorage


@dataclass(frozen=True)
class Restarts:
    """The schema of restarts.json. `counts` has the number of deletions of each study."""

    format: int
    counts: dict[str, int]


def read_restart_counts(run: RunFiles) -> Counter[str]:
    """Return how often each variant's trials were discarded, from the run's local files."""
    if not run.restarts_path.exists():
        return Counter()
    return Counter(read_dataclass(Restarts, run.restarts_path, RUN_FORMAT).counts)


def count_scored_trials(run: RunFiles) -> dict[str, int]:
    """Return the number of complete or pruned trials of each study in the local journal."""
    from optuna import get_all_study_names, load_study
    from optuna.trial import TrialState

    states = TrialState.COMPLETE, TrialState.PRUNED
    with _open_journal_copy(run) as (storage, _):
        return {
            name: len(load_study(study_name=name, storage=storage).get_trials(False, states))
            for name in get_all_study_names(storage)
        }


def delete_studies(run: RunFiles, names: Collection[str]) -> None:
    """Atomically append the deletion of the studies `names` to the journal of a locked run."""
    from optuna import delete_study

    # First, so that a kill can't leave a deletion uncounted.
    counts = read_restart_counts(run) + Counter(names)
    write_dataclass(run.restarts_path, Restarts(RUN_FORMAT, dict(counts)))
    run.upload_path(run.restarts_path)
    with _open_journal_copy(run) as (storage, copy_path):
        for name in names:
            delete_study(study_name=name, storage=storage)
        with run.write_and_upload(run.journal_path) as path:
            path.write_bytes(copy_path.read_bytes())


@contextmanager
def _open_journal_copy(run: RunFiles) -> Iterator[tuple[BaseStorage, Path]]:
    """Open a copy, which lacks the stale lock and the partial last line that a kill can leave."""
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    content = run.journal_path.read_bytes() if run.journal_path.exists() else b""
    with tempfile.TemporaryDirectory() as directory:
        copy_path = Path(directory, run.journal_path.name)
        copy_path.write_bytes(content[: content.rfind(b"\n") + 1])
        try:
            storage = JournalStorage(JournalFileBackend(str(copy_path)))
        except ValueError:
            raise CorruptArtifactError(
                f"{run.root / run.journal_path.name} is corrupt: it has a line that is not JSON"
            ) from None
        yield storage, copy_path
