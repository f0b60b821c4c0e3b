"""Every use of Optuna's private or undocumented interfaces.

Review this module when upgrading Optuna. Its unit tests check that each interface still exists.
"""

from pathlib import Path
from typing import Any

from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial


def set_stored_trial_attribute(
    storage: BaseStorage, trial: FrozenTrial, name: str, value: object
) -> None:
    """Set a user attribute of a running trial that another process started."""
    storage.set_trial_user_attr(trial._trial_id, name, value)


def get_enqueued_params(trial: FrozenTrial) -> dict[str, Any]:
    """Return all parameters that `trial` was enqueued with.

    `trial.params` lacks some of them if the process stopped during `Study.ask`.
    """
    return dict(trial.system_attrs["fixed_params"])


def get_journal_lock_path(journal_path: Path) -> Path:
    """Return the symlink that `JournalFileBackend` creates while it appends to the journal."""
    return Path(f"{journal_path}.lock")
