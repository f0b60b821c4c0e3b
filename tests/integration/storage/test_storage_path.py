import gc
import os
import signal
import threading

import pytest

from recsys.errors import InputError, ResourceError
from recsys.paths import storage_path
from recsys.paths.storage_path import READ_BLOCK_BYTES, StoragePath
from tests.support.s3_server import is_commit


@pytest.fixture(autouse=True)
def _retry_once(monkeypatch):
    monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", (0,))


@pytest.fixture
def create_file(tmp_path):
    def write_source(content):
        path = tmp_path / f"source-{len(content)}"
        path.write_bytes(content)
        return StoragePath.from_location(path)

    return write_source


@pytest.fixture
def remote(bucket, tmp_path, create_file):
    """An object that contains b"old"."""
    path = StoragePath.from_location(bucket.get_url(f"{tmp_path.name}/object"))
    create_file(b"old").copy_to(path)
    return path


@pytest.mark.parametrize(
    ("query", "status", "code"),
    [
        pytest.param("?allow_delayed_open=true", 507, "InsufficientStorage", id="single PUT"),
        pytest.param("", 507, "InsufficientStorage", id="multipart completion"),
        pytest.param("", 200, "InsufficientStorage", id="status 200 with an error body"),
        pytest.param("", 404, "NoSuchUpload", id="expired upload"),
    ],
)
def test_copy_to_raises_if_commit_fails(bucket, remote, create_file, query, status, code):
    with bucket.fail_commits("object", status, code), pytest.raises(ResourceError, match="object"):
        create_file(b"newer").copy_to(StoragePath.from_location(f"{remote}{query}"))

    assert remote.read_bytes() == b"old"


def test_copy_to_retries_failed_commit(bucket, remote, create_file):
    errors = iter([(507, "InsufficientStorage")])

    with bucket.intercept_requests(lambda request: is_commit(request) and next(errors, None)):
        create_file(b"newer").copy_to(remote)

    assert remote.read_bytes() == b"newer"


@pytest.mark.parametrize("byte_count", [0, 3 * READ_BLOCK_BYTES + 1])
def test_copy_to_round_trips_content(remote, create_file, tmp_path, byte_count):
    content = os.urandom(byte_count)

    create_file(content).copy_to(remote)
    remote.copy_to(StoragePath.from_location(tmp_path / "copy.gz"))

    assert (tmp_path / "copy.gz").read_bytes() == content


def test_copy_to_keeps_target_if_source_read_fails(bucket, remote, create_file):
    source = remote.parent / "source"
    create_file(bytes(2 * READ_BLOCK_BYTES)).copy_to(source)

    def deny_later_ranges(request):
        is_first_range = request.get("HTTP_RANGE", "bytes=0-").startswith("bytes=0-")
        return None if is_first_range else (403, "AccessDenied")

    with bucket.intercept_requests(deny_later_ranges), pytest.raises(InputError, match="DENIED"):
        source.copy_to(remote)
    gc.collect()

    assert remote.read_bytes() == b"old"


def test_copy_to_keeps_target_if_source_is_truncated(bucket, remote, create_file):
    source = create_file(bytes(2 * READ_BLOCK_BYTES))

    with (
        bucket.intercept_requests(lambda _: os.truncate(source.path, 10)),
        pytest.raises(InputError, match="ended after"),
    ):
        source.copy_to(remote)
    gc.collect()

    assert remote.read_bytes() == b"old"


def test_copy_to_commits_no_partial_object_on_keyboard_interrupt(bucket, remote, create_file):
    def send_interrupt(request):
        if request["QUERY_STRING"] == "uploads":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)  # an earlier `Tuner` may leave its own
    with bucket.intercept_requests(send_interrupt), pytest.raises(KeyboardInterrupt):
        create_file(b"newer").copy_to(remote)
    gc.collect()

    assert remote.read_bytes() in {b"old", b"newer"}


def test_copy_to_downloads_one_version_of_replaced_object(bucket, remote, create_file, tmp_path):
    replacements = [create_file(b"replacement")]

    def replace_object(request):
        if request["REQUEST_METHOD"] == "GET" and replacements:
            replacements.pop().copy_to(remote)

    with bucket.intercept_requests(replace_object):
        remote.copy_to(StoragePath.from_location(tmp_path / "copy"))

    assert (tmp_path / "copy").read_bytes() == b"replacement"


def test_copy_to_raises_resource_error_on_full_disk(remote):
    with pytest.raises(ResourceError, match="the disk that holds /dev/full is full"):
        remote.copy_to(StoragePath("/dev/full"))


@pytest.mark.parametrize(
    "method", ["get_info", "read_bytes", "touch", "remove_file", "list_children"]
)
@pytest.mark.parametrize(
    ("error", "expected_type"),
    [((507, "InsufficientStorage"), ResourceError), ((403, "AccessDenied"), InputError)],
)
def test_storage_path_classifies_bucket_errors(bucket, remote, method, error, expected_type):
    with bucket.intercept_requests(lambda _: error), pytest.raises(InputError) as raised:
        getattr(remote, method)()

    assert raised.type is expected_type


def test_disable_retries_applies_only_inside_its_block(bucket, remote):
    errors = iter([(507, "InsufficientStorage")] * 2)

    with bucket.intercept_requests(lambda _: next(errors, None)):
        with storage_path.disable_retries(), pytest.raises(ResourceError):
            storage_path.map_concurrently(StoragePath.read_bytes, [remote])
        assert remote.read_bytes() == b"old"
