import time
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

from backdrop.storage import ArtifactStore, CorruptEntryError
from backdrop.storage.local_cache import get_local_copy_directory
from recsys.errors import ResourceError
from recsys.paths import storage_path
from recsys.paths.storage_path import StoragePath

TABLE = pa.table({"n": [1, 2]})


@pytest.fixture(params=["directory", "bucket"])
def location(request, tmp_path):
    if request.param == "directory":
        return str(tmp_path)
    return request.getfixturevalue("bucket").get_url(tmp_path.name)


@pytest.mark.parametrize(
    "corrupt_content",
    [
        lambda content: b"",
        lambda content: content[:-20],
        lambda content: content.replace((2).to_bytes(8, "little"), (3).to_bytes(8, "little")),
        lambda content: bytes(len(content)),
    ],
    ids=["empty", "truncated", "value changed", "zeroed"],
)
def test_get_or_build_rebuilds_corrupt_entry(location, tmp_path, corrupt_content):
    store = ArtifactStore(location)
    entry = store.root / "stage/key.arrow"
    store.write_entry("stage/key", TABLE)
    assert store.read_entry("stage/key") == TABLE
    (tmp_path / "corrupt").write_bytes(corrupt_content(entry.read_bytes()))
    StoragePath.from_location(tmp_path / "corrupt").copy_to(entry)
    assert not store.verify_entry("stage/key")
    with pytest.raises(CorruptEntryError, match="stage/key is damaged"):
        store.read_entry("stage/key")
    assert store.get_or_build("stage/key", lambda: TABLE) == TABLE
    assert store.verify_entry("stage/key")


def test_get_or_build_downloads_again_if_local_copy_is_corrupt(bucket, tmp_path):
    store = ArtifactStore(bucket.get_url(tmp_path.name))
    store.write_entry("stage/key", TABLE)
    (get_local_copy_directory(store.root) / "stage/key.arrow").write_bytes(b"corrupt")
    assert store.get_or_build("stage/key", lambda: pytest.fail("the entry was rebuilt")) == TABLE


def test_get_or_build_builds_once_for_concurrent_callers(location):
    builds = []

    def build_table():
        builds.append(1)
        time.sleep(0.1)
        return TABLE

    with ThreadPoolExecutor(6) as pool:
        tables = list(
            pool.map(
                lambda _: ArtifactStore(location).get_or_build("stage/key", build_table), range(6)
            )
        )
    assert (builds, tables) == ([1], [TABLE] * 6)


def test_write_entry_keeps_no_local_copy_if_upload_fails(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", ())
    store = ArtifactStore(bucket.get_url(tmp_path.name))

    with bucket.fail_commits("key.arrow"), pytest.raises(ResourceError):
        store.write_entry("stage/key", TABLE)

    assert not store.is_readable("stage/key")


@pytest.mark.parametrize("corrupt_content", [b"con", bytes(7)], ids=["truncated", "zeroed"])
def test_stage_file_replaces_corrupt_copy(location, tmp_path, corrupt_content):
    (tmp_path / "vectors").write_bytes(b"content")
    (tmp_path / "corrupt").write_bytes(corrupt_content)
    store = ArtifactStore(location)
    file = StoragePath.from_location(tmp_path / "vectors")
    StoragePath.from_location(tmp_path / "corrupt").copy_to(store.stage_file(file, "name"))

    assert store.stage_file(file, "name").read_bytes() == b"content"


def test_store_raises_resource_error_during_outage(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", ())
    store = ArtifactStore(bucket.get_url(tmp_path.name))

    with bucket.intercept_requests(lambda _: (507, "InsufficientStorage")):
        with pytest.raises(ResourceError, match="as the store"):
            store.check_writable()
        with pytest.raises(ResourceError, match="posts"):
            store.get_file_hash(store.root / "posts")


def test_get_file_hash_detects_replaced_object(bucket, tmp_path):
    store = ArtifactStore(str(tmp_path))
    remote_file = StoragePath.from_location(bucket.get_url("changing.csv"))
    local_file = StoragePath.from_location(tmp_path / "file")
    hashes = []

    for content in (b"one", b"two", b"one"):  # equal sizes, written within one second
        (tmp_path / "file").write_bytes(content)
        local_file.copy_to(remote_file)
        hashes.append(store.get_file_hash(remote_file))
        assert hashes[-1] == store.get_file_hash(local_file)

    assert len(set(hashes)) == 2
