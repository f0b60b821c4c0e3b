"""Checks that Optuna still has each private interface in use."""

import optuna
from optuna.storages import InMemoryStorage
from optuna.storages.journal import JournalFileSymlinkLock

from backdrop.runtime import optuna_compat


def test_set_stored_trial_attribute_updates_running_trial():
    storage = InMemoryStorage()
    study = optuna.create_study(storage=storage)
    study.ask()

    optuna_compat.set_stored_trial_attribute(storage, study.trials[0], "interrupted", True)

    assert study.trials[0].user_attrs == {"interrupted": True}


def test_get_enqueued_params_includes_params_not_yet_suggested():
    study = optuna.create_study()
    study.enqueue_trial({"a": 1, "b": 2})
    study.ask().suggest_int("a", 0, 9)

    assert optuna_compat.get_enqueued_params(study.trials[0]) == {"a": 1, "b": 2}


def test_get_journal_lock_path_returns_lock_that_optuna_creates(tmp_path):
    journal_path = tmp_path / "journal.log"

    JournalFileSymlinkLock(str(journal_path)).acquire()

    assert optuna_compat.get_journal_lock_path(journal_path).is_symlink()
