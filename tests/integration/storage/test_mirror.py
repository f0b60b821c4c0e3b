import shutil
from contextlib import suppress

import pytest

from backdrop import api
from backdrop.api import load_run
from backdrop.runs.manifest import open_verified_manifest
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from backdrop.storage import lease
from backdrop.tasks.purchases.task import PurchaseTask
from recsys.errors import InputError, ResourceError
from recsys.paths import storage_path
from tests.support import cli_runner
from tests.support.external_scores import create_random_scores
from tests.support.minimal_sweep import DATASET, OVERRIDES, raise_divergence, skip_report_data
from tests.support.s3_server import is_commit

SPEC = RunSpec("sweep", settings={"seed": 0}, search={}, data={})


@pytest.fixture
def run(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(storage_path, "RETRY_DELAYS_SECONDS", (0,))
    monkeypatch.setattr(lease, "RENEWAL_INTERVAL_SECONDS", 1000)
    return RunDirectory.from_location(bucket.get_url(tmp_path.name), writable=True)


def write_file(run, target, text):
    with run.write_and_upload(target) as path:
        path.write_text(text)


def test_upload_path_raises_on_failure_and_next_sweep_uploads_journal(run, bucket):
    with run.acquire_for_sweep(SPEC):
        write_file(run, run.journal_path, "one\n")
        with bucket.fail_commits("journal.log"), pytest.raises(ResourceError):
            write_file(run, run.journal_path, "one\ntwo\n")

    with run.acquire_for_sweep(SPEC):
        assert (run.root / "journal.log").read_bytes() == b"one\ntwo\n"


def test_upload_path_uploads_no_manifest_for_incomplete_bundle(run, bucket):
    with (
        run.acquire_for_sweep(SPEC),
        bucket.fail_commits("weights"),
        suppress(ResourceError),
        run.write_and_upload(run.get_bundle_path("base")) as directory,
    ):
        directory.mkdir()
        for name in ("model.json", "inputs", "weights"):
            (directory / name).write_text(name)

    assert "model.json" not in [file.name for file in (run.root / "models/base").list_files()]


def test_upload_path_keeps_bucket_files_if_working_copy_is_deleted(run):
    with run.acquire_for_sweep(SPEC):
        write_file(run, run.journal_path, "one\n")
        shutil.rmtree(run.local_path)
        with pytest.raises(ResourceError, match="was deleted during the sweep"):
            run.upload_path(run.journal_path)

    assert (run.root / "journal.log").read_bytes() == b"one\n"


def test_upload_path_does_not_commit_after_takeover_during_outage(run, bucket):
    claims = []

    def remove_claim_and_fail(request):
        if is_commit(request) and claims:
            claims.pop().remove_file()
            return 507, "InsufficientStorage"
        return None

    with run.acquire_for_sweep(SPEC):
        write_file(run, run.journal_path, "one\n")
        claims.extend((run.root / ".claims").list_files())
        with (
            bucket.intercept_requests(remove_claim_and_fail),
            pytest.raises(InputError, match="took over"),
        ):
            write_file(run, run.journal_path, "stale\n")

    assert (run.root / "journal.log").read_bytes() == b"one\n"


def test_download_path_raises_resource_error_if_file_is_deleted_meanwhile(run, bucket):
    (run.root / "models/base/weights").touch()

    def hide_file(request):
        return (404, "NoSuchKey") if request["PATH_INFO"].endswith("/weights") else None

    with bucket.intercept_requests(hide_file), pytest.raises(ResourceError, match="changed while"):
        run.download_path(run.get_bundle_path("base"))


def test_sweep_stops_on_failed_upload_and_resumes(run, bucket, tiny_dataset):
    options = "--data", tiny_dataset, "--out", run.root
    overrides = "executor=local", "variants=[base]", "baselines=[]", "trials=1", "seeds=1"
    command = "sweep", *options, *cli_runner.SMALL_MODEL_OVERRIDES, *overrides

    with bucket.fail_commits("weights.safetensors", 403, "AccessDenied"):
        failed = cli_runner.invoke_command(*command, status=2)
    assert "weights.safetensors" in failed.stderr.splitlines()[-1]
    assert not (run.root / "results.json").is_file()

    write_count = len(bucket.writes)
    cli_runner.invoke_command(*command)
    assert not [path for _, path in bucket.writes[write_count:] if "/checkpoints/" in path]
    with open_verified_manifest(load_run(str(run.root)).bundle("base")) as manifest:
        assert "weights.safetensors" in manifest["files"]


def test_extend_rolls_back_and_commits_in_bucket(bucket, tmp_path, monkeypatch):
    url = bucket.get_url(tmp_path.name)
    with skip_report_data():
        api.sweep(data=DATASET, out=url, settings=[*OVERRIDES, "executor=local"])
        with monkeypatch.context() as patch:
            patch.setattr(PurchaseTask, "fit", raise_divergence)
            with pytest.raises(InputError, match="can't add popular"):
                api.extend(url, settings="baselines=[popular]")
        assert list(load_run(url).results) == ["base"]

        results = api.extend(url, settings="baselines=[recent]").results

    assert list(results) == ["base", "recent"]
    assert not (RunDirectory.from_location(url).root / "rollback").list_files()


def test_evaluate_adds_model_to_run_in_bucket(bucket, tmp_path):
    url = bucket.get_url(tmp_path.name)
    root = RunDirectory.from_location(url).root
    with skip_report_data():
        api.sweep(data=DATASET, out=url, settings=[*OVERRIDES, "executor=local"])
        (root / "ray.log").touch()
        expected_files = {*root.list_files(), root / "external/mine.parquet"}
        api.evaluate(url, export=tmp_path / "export")

        api.evaluate(url, scores=create_random_scores(tmp_path / "export"), name="mine")

    assert list(load_run(url).results) == ["base", "mine"]
    assert {path for path in expected_files if ".claims" not in str(path)} <= {*root.list_files()}
    assert api.compare(url, url, variant_b="mine").paired
