"""The state directory: the event log, and a copy of the served model."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

from filelock import FileLock, Timeout

from backdrop.protocols.evidence import ModelEvidence
from backdrop.runs.event_log import MODELS_DIRECTORY, Event, EventLog
from backdrop.runs.formats import compute_model_id
from backdrop.storage.atomic import copy_directory, make_directories
from recsys.errors import ConfigError

_REMEDY = "use another --state"


class StateDirectory(ExitStack):
    """An open state directory, locked for one writer until it is closed.

    Args:
        directory: Created if it does not exist.
        replay: Whether the server replays a test period. A directory serves one mode only.
        lock_timeout: Seconds to wait for another writer to release the directory.
    """

    def __init__(self, directory: Path, replay: bool, lock_timeout: float = 0) -> None:
        super().__init__()
        self._models_directory = directory / MODELS_DIRECTORY
        log_path = directory / "events.sqlite"
        with ExitStack() as resources:
            try:
                make_directories(directory, 0o700)
                if not log_path.exists() and any(directory.glob("[!.]*")):
                    raise ConfigError(f"{directory} holds other files: {_REMEDY}")
                lock = FileLock(directory / ".lock", thread_local=False)
                resources.enter_context(lock.acquire(lock_timeout))
            except Timeout:
                raise ConfigError(f"another server is using {directory}: {_REMEDY}") from None
            except OSError as error:
                raise ConfigError(
                    f"can't store state in {directory}: {error.strerror}; {_REMEDY}"
                ) from None
            self.log = EventLog(log_path)
            resources.callback(self.log.close)
            make_directories(self._models_directory)
            self._models_directory.chmod(0o700)  # a bundle contains the interaction history
            self.log.require_metadata("mode", "replay" if replay else "live", _REMEDY)
            self.push(resources.pop_all())

    def find_resumable_model(self, launch_model_id: str) -> Path | None:
        """Return the bundle last served, if the previous launch had the same `launch_model_id`.

        A restart with the same command therefore keeps a swapped-in model.
        """
        if self.log.get_metadata("launched") != launch_model_id:
            return None
        return self.log.find_served_bundle()

    def copy_bundle(self, bundle: Path) -> Path:
        """Return a private copy of `bundle`, whose run may be deleted or swept again."""
        copy_path = self._models_directory / compute_model_id(bundle)
        if copy_path.name != self.log.get_metadata("model") or not copy_path.exists():
            copy_directory(bundle, copy_path)
        return copy_path

    def save_evidence(self, model_id: str, evidence: ModelEvidence) -> None:
        """Store a model's evidence, since a restart may no longer find the model's run."""
        self.log.set_metadata(**{f"evidence {model_id}": json.dumps(asdict(evidence))})

    def read_evidence(self, model_id: str) -> ModelEvidence:
        """Return the stored evidence. It is empty if an earlier release swapped the model in."""
        return ModelEvidence(**json.loads(self.log.get_metadata(f"evidence {model_id}") or "{}"))

    def activate_model(
        self,
        bundle: Path,
        launch_model_id: str,
        events_by_table: Mapping[str, Sequence[Event]],
        **metadata: object,
    ) -> None:
        """Record that the copied `bundle` is served, and append its events, in one transaction."""
        self.log.append_to_tables(
            events_by_table, model=bundle.name, launched=launch_model_id, **metadata
        )

    def delete_inactive_models(self) -> None:
        """Delete the bundles, signal states and evidence of every model except the active one."""
        active_model_id = self.log.get_metadata("model")
        self.log.delete_metadata("state *", keep_pattern=f"state {active_model_id} *")
        self.log.delete_metadata("evidence *", keep_pattern=f"evidence {active_model_id}")
        for bundle in self._models_directory.glob("*"):
            if bundle.name != active_model_id:
                shutil.rmtree(bundle, ignore_errors=True)
