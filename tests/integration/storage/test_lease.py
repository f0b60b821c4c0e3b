import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.storage import lease
from backdrop.storage.lease import Lease
from recsys.errors import InputError
from recsys.paths import storage_path
from recsys.paths.storage_path import StoragePath
from tests.support.s3_server import is_commit

SPEC = RunSpec("sweep", settings={"seed": 0}, search={}, data={})


@pytest.fixture
def url(bucket, tmp_path):
    return bucket.get_url(tmp_path.name)


@pytest.fixture
def open_run_on(url, tmp_path, monkeypatch):
    """A function that opens the run with the cache directory of the named machine."""

    def open_run(name):
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / name))
        return RunDirectory.from_location(url, writable=True)

    return open_run


def test_lease_has_at_most_one_holder(url):
    start_barrier = threading.Barrier(6)
    end_barrier = threading.Barrier(6)

    def try_acquire_lease(_):
        start_barrier.wait()
        with Lease(StoragePath.from_location(url)).try_acquire() as is_acquired:
            end_barrier.wait()
            return is_acquired

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(try_acquire_lease, range(6))) <= 1
    with Lease(StoragePath.from_location(url)).try_acquire() as is_acquired:
        assert is_acquired


def test_acquire_for_sweep_rejects_second_machine(open_run_on, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.1)
    with (
        open_run_on("a").acquire_for_sweep(SPEC),
        pytest.raises(InputError, match="another sweep is writing to s3://"),
        open_run_on("b").acquire_for_sweep(SPEC),
    ):
        pass


def test_acquire_for_sweep_takes_over_expired_lease(open_run_on, url, monkeypatch):
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 1000)
    monkeypatch.setattr(lease, "LEASE_TTL_SECONDS", 1)
    first = open_run_on("a")
    second = open_run_on("b")
    with first.acquire_for_sweep(SPEC):
        with first.write_and_upload(first.journal_path) as path:
            path.write_text("kept")
        time.sleep(1)
        with second.acquire_for_sweep(SPEC):
            assert second.journal_path.read_text() == "kept"
            with (
                pytest.raises(InputError, match="took over"),
                first.write_and_upload(first.journal_path) as path,
            ):
                path.write_text("late")
    assert (StoragePath.from_location(url) / "journal.log").read_bytes() == b"kept"
    with pytest.raises(InputError, match="seed was 0 and is now 1"):
        open_run_on("c").check_resumable(replace(SPEC, settings={"seed": 1}))


def test_acquire_for_sweep_rejects_prefix_with_foreign_files(open_run_on, url):
    (StoragePath.from_location(url) / "photos/cat.jpg").touch()
    with (
        pytest.raises(InputError, match="holds other files"),
        open_run_on("a").acquire_for_sweep(SPEC),
    ):
        pass
    with pytest.raises(InputError, match="is a file"):
        RunDirectory.from_location(f"{url}/photos/cat.jpg").check_resumable(SPEC)
    assert [file.name for file in StoragePath.from_location(url).list_files()] == ["cat.jpg"]


def test_lease_writes_no_further_claims_while_contended(url, bucket):
    waiter = Lease(StoragePath.from_location(url), "waiter")
    with Lease(StoragePath.from_location(url)).try_acquire():
        for _ in range(3):
            with waiter.try_acquire() as is_acquired:
                assert not is_acquired
    assert sum(path.endswith("/waiter") for _, path in bucket.writes) == 1
    with waiter.try_acquire() as is_acquired:
        assert is_acquired


def test_run_journal_survives_short_and_long_outages(open_run_on, url, bucket, monkeypatch):
    def append_line(line):
        with run.journal_path.open("a") as journal:
            journal.write(line)
        run.upload_path(run.journal_path)

    def end_outage_on_retry():
        bucket.down = False
        yield 0

    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 1000)
    run = open_run_on("a")
    with run.acquire_for_sweep(SPEC):
        monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", end_outage_on_retry())
        bucket.down = True
        append_line("one\n")
        assert (StoragePath.from_location(url) / "journal.log").read_bytes() == b"one\n"
        bucket.down = True
        with pytest.raises(InputError, match="can't use s3://"):
            append_line("two\n")
        bucket.down = False
    with open_run_on("a").acquire_for_sweep(SPEC):
        assert (StoragePath.from_location(url) / "journal.log").read_bytes() == b"one\ntwo\n"


def test_lease_renewal_does_not_recreate_removed_claim(url, bucket, monkeypatch):
    monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", (0,))
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 0.05)
    holder = Lease(StoragePath.from_location(url), "holder")
    claim = StoragePath.from_location(url) / "holder"
    removed = threading.Event()
    checked_again = threading.Event()

    def remove_claim_and_fail(request):
        if not request["PATH_INFO"].endswith("/holder"):
            return None
        if removed.is_set() and request["REQUEST_METHOD"] == "HEAD":
            checked_again.set()
        elif not removed.is_set() and is_commit(request):
            claim.remove_file()
            removed.set()
            return 507, "InsufficientStorage"
        return None

    with holder.try_acquire(), bucket.intercept_requests(remove_claim_and_fail):
        assert checked_again.wait(60)
        assert not holder.is_held()
