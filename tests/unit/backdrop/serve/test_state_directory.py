import errno
import os

import pytest

from backdrop.protocols.evidence import ModelEvidence
from backdrop.serve.state_directory import StateDirectory
from recsys.errors import ConfigError, ResourceError
from tests.support.format_1 import get_served_bundle


def test_state_directory_is_private(tmp_path):
    StateDirectory(tmp_path / "state", replay=False).close()

    assert (tmp_path / "state").stat().st_mode & 0o077 == 0


def test_state_directory_makes_existing_event_log_private(tmp_path):
    StateDirectory(tmp_path, replay=False).close()
    (tmp_path / "events.sqlite").chmod(0o644)

    with StateDirectory(tmp_path, replay=False):
        assert {path.stat().st_mode & 0o777 for path in tmp_path.glob("events*")} == {0o600}


def test_state_directory_rejects_second_server(tmp_path):
    with StateDirectory(tmp_path, replay=False), pytest.raises(ConfigError, match="another server"):
        StateDirectory(tmp_path, replay=False)


def test_state_directory_rejects_different_mode(tmp_path):
    StateDirectory(tmp_path, replay=False).close()

    with pytest.raises(ConfigError, match="is live, not replay"):
        StateDirectory(tmp_path, replay=True)


def test_state_directory_rejects_directory_with_other_files(tmp_path):
    (tmp_path / "notes.txt").touch()

    with pytest.raises(ConfigError, match="holds other files"):
        StateDirectory(tmp_path, replay=False)


def test_copy_bundle_raises_resource_error_on_full_disk(tmp_path, monkeypatch):
    def fail_to_sync(_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with StateDirectory(tmp_path, replay=False) as state:
        monkeypatch.setattr(os, "fsync", fail_to_sync)

        with pytest.raises(ResourceError, match="full"):
            state.copy_bundle(get_served_bundle())


def test_read_evidence_restores_only_that_of_active_model_after_restart(tmp_path):
    evidence = ModelEvidence("helps", 0.25)
    with StateDirectory(tmp_path, replay=False) as state:
        state.save_evidence("launched", ModelEvidence("hurts"))
        state.save_evidence("swapped", evidence)
        state.activate_model(tmp_path / "swapped", "launched", {})
        state.delete_inactive_models()

    with StateDirectory(tmp_path, replay=False) as state:
        assert state.read_evidence("swapped") == evidence
        assert state.read_evidence("launched") == ModelEvidence()
