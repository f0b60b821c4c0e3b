import errno
import os
import re
import shutil
import stat
from pathlib import Path

import pytest

from backdrop.storage import atomic
from backdrop.storage.atomic import replace_atomically, write_json
from recsys.errors import InputError, ResourceError


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The fsync and rename calls, in order, with paths relative to `tmp_path`."""
    recorded = []

    def record_calls(owner, function_name, label, get_path):
        original = getattr(owner, function_name)

        def record_call(*arguments):
            path = os.path.relpath(get_path(arguments[-1]), tmp_path)
            recorded.append(f"{label} {re.sub(r'[.]partial-[^/]+', 'scratch', path)}")
            return original(*arguments)

        monkeypatch.setattr(owner, function_name, record_call)

    record_calls(os, "fsync", "fsync", lambda fd: Path(f"/proc/self/fd/{fd}").readlink())
    record_calls(os, "replace", "rename", str)
    return recorded


@pytest.fixture
def _disable_exchange(monkeypatch):
    monkeypatch.setattr(atomic, "_exchange_paths", lambda *_: False)


def write_directory(target, text):
    with replace_atomically(target) as directory:
        (directory / "nested").mkdir(parents=True)
        (directory / "nested/file").write_text(text)


def read_directory(target):
    return (target / "nested/file").read_text()


def make_failing_call(error_number):
    def raise_error(*_, **__):
        raise OSError(error_number, os.strerror(error_number))

    return raise_error


def test_replace_atomically_syncs_new_parents_then_file_then_rename(tmp_path, calls):
    write_json(tmp_path / "a/b/file", 1)

    assert calls == [
        "fsync .",
        "fsync a",
        "fsync a/b/scratch/new",
        "rename a/b/file",
        "fsync a/b",
    ]


def test_replace_atomically_syncs_directory_tree_before_rename(tmp_path, calls):
    write_directory(tmp_path / "model", "new")

    assert calls == [
        "fsync scratch/new/nested/file",
        "fsync scratch/new/nested",
        "fsync scratch/new",
        "rename model",
        "fsync .",
    ]


def test_replace_atomically_exchanges_directories_in_one_step(tmp_path, monkeypatch):
    write_directory(tmp_path / "model", "old")
    monkeypatch.setattr(os, "replace", make_failing_call(errno.EIO))

    write_directory(tmp_path / "model", "new")

    assert read_directory(tmp_path / "model") == "new"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


@pytest.mark.usefixtures("_disable_exchange")
def test_replace_atomically_restores_backup_if_rename_fails(tmp_path, monkeypatch):
    write_directory(tmp_path / "model", "first")
    write_directory(tmp_path / "model", "second")
    monkeypatch.setattr(os, "replace", make_failing_call(errno.ENOSPC))

    with pytest.raises(InputError, match="is full"):
        write_directory(tmp_path / "model", "third")

    assert read_directory(tmp_path / "model") == "second"
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def test_replace_atomically_restores_backup_left_by_crash(tmp_path):
    write_directory(tmp_path / "model", "old")
    (tmp_path / "model").rename(tmp_path / ".previous-model")

    with pytest.raises(RuntimeError), replace_atomically(tmp_path / "model"):
        raise RuntimeError

    assert read_directory(tmp_path / "model") == "old"


@pytest.mark.parametrize("error_number", [errno.ENOSPC, errno.EDQUOT, errno.EIO])
def test_replace_atomically_keeps_target_if_fsync_fails(tmp_path, monkeypatch, error_number):
    write_json(tmp_path / "file", 1)
    monkeypatch.setattr(os, "fsync", make_failing_call(error_number))

    with pytest.raises(ResourceError):
        write_json(tmp_path / "file", 2)

    assert (tmp_path / "file").read_text() == "1\n"


def test_replace_atomically_tolerates_unsupported_directory_fsync(tmp_path, monkeypatch):
    def sync_only_files(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")

    monkeypatch.setattr(os, "fsync", sync_only_files)

    write_directory(tmp_path / "a/model", "new")

    assert read_directory(tmp_path / "a/model") == "new"


def test_copy_directory_is_durable(tmp_path, calls):
    write_directory(tmp_path / "source", "content")
    calls.clear()

    atomic.copy_directory(tmp_path / "source", tmp_path / "target")

    assert read_directory(tmp_path / "target") == "content"
    assert calls[0] == "fsync scratch/new/nested/file"
    assert calls[-2:] == ["rename target", "fsync ."]


@pytest.mark.parametrize(
    ("error_number", "expected_type"), [(errno.ENOSPC, ResourceError), (errno.EACCES, InputError)]
)
def test_copy_directory_classifies_errors(tmp_path, monkeypatch, error_number, expected_type):
    write_directory(tmp_path / "source", "content")
    monkeypatch.setattr(shutil, "copyfile", make_failing_call(error_number))

    with pytest.raises(InputError) as raised:
        atomic.copy_directory(tmp_path / "source", tmp_path / "target")

    assert raised.type is expected_type
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


@pytest.mark.parametrize("name", ["model", "model/nested/file"])
def test_remove_path_syncs_parent(tmp_path, calls, name):
    write_directory(tmp_path / "model", "content")
    calls.clear()

    atomic.remove_path(tmp_path / name)
    atomic.remove_path(tmp_path / name)

    assert not (tmp_path / name).exists()
    assert calls == [f"fsync {Path(name).parent}"]
