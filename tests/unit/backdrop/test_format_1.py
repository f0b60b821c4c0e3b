"""Runs and event logs of format 1 load, report and resume."""

import json
import shutil
import time

import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

from backdrop.api import load_run
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.formats import to_json_value
from backdrop.tasks.sweep_job import SweepJob
from tests.support import cli_runner
from tests.support.format_1 import (
    DIRECTORY,
    EXPECTED,
    assert_same_reply,
    copy_fixture,
    copy_state,
    get_served_bundle,
    get_sweep_arguments,
)
from tests.support.updater_harness import UpdaterHarness

RUNS = list(EXPECTED["runs"])


def open_job(name, run_directory, *extra_settings):
    space, dataset, settings = get_sweep_arguments(name)
    return SweepJob.from_request(
        DataRequest(space, [*settings, *extra_settings], dataset, CallbackList()), run_directory
    )


def run_sweep(name, run_directory, *extra_settings):
    space, dataset, settings = get_sweep_arguments(name)
    arguments = space, "--data", dataset, "--out", run_directory, *settings, *extra_settings
    return cli_runner.invoke_command("sweep", *arguments, "executor=local")


def read_files(directory):
    return {
        path.relative_to(directory): path.read_bytes()
        for path in directory.rglob("[!.]*")
        if path.is_file()
    }


@pytest.mark.parametrize("name", RUNS)
def test_load_run_keeps_every_field_of_results(name):
    stored = json.loads((DIRECTORY / name / "results.json").read_text())

    assert to_json_value(load_run(DIRECTORY / name).results) == stored


@pytest.mark.parametrize(
    ("name", "variant"), [(name, variant) for name in RUNS for variant in EXPECTED["runs"][name]]
)
def test_recommend_gives_the_stored_scores(name, variant):
    run = load_run(DIRECTORY / name)
    for request in EXPECTED["runs"][name][variant]:
        reply = run.recommend(**request["query"], variant=variant)

        assert_same_reply(to_json_value(reply), request["reply"])


@pytest.mark.parametrize("name", RUNS)
def test_write_report_shows_the_stored_scores(name, tmp_path):
    run = load_run(copy_fixture(name, tmp_path))

    page = run.write_report().read_text()

    for variant in run.results.servable_variants:
        assert f"{variant.test[run.results.objective]:.4f}" in page


@pytest.mark.parametrize(
    ("name", "extra_settings", "expected"),
    [
        ("follow_run", [], "current"),
        ("follow_run", ["trials=3"], "current"),
        ("purchase_run", [], "finished"),
        ("purchase_run", ["seeds=2"], "restart"),
    ],
)
def test_check_resumable_recognizes_the_same_sweep(name, extra_settings, expected, tmp_path):
    job = open_job(name, copy_fixture(name, tmp_path), *extra_settings)

    assert job.run_directory.check_resumable(job.spec) == expected


def test_job_without_out_finds_a_run_named_by_another_hash(tmp_path, monkeypatch):
    stored = shutil.copytree(
        DIRECTORY / "follow_run", tmp_path / "runs" / "microblog-hybrid-000000"
    )
    monkeypatch.chdir(tmp_path)

    assert open_job("follow_run", None).run_directory.local_path == stored
    assert open_job("follow_run", None, "seed=1").run_directory.local_path != stored


def test_sweep_leaves_a_finished_purchase_run_unchanged(tmp_path):
    run_directory = copy_fixture("purchase_run", tmp_path)

    assert "left as it is" in run_sweep("purchase_run", run_directory).stderr
    assert read_files(DIRECTORY / "purchase_run").items() <= read_files(run_directory).items()


def test_acquire_for_sweep_archives_an_unfinished_purchase_run(tmp_path):
    run_directory = copy_fixture("purchase_run", tmp_path)
    (run_directory / "results.json").unlink()
    job = open_job("purchase_run", run_directory)

    with job.run_directory.acquire_for_sweep(job.spec):
        assert not job.run_directory.journal_path.exists()
        assert not job.run_directory.checkpoints_directory.exists()

    stored = read_files(DIRECTORY / "purchase_run")
    archived = read_files(run_directory / "archive" / "method-1")
    parts = {"run.json", "journal.log", "checkpoints", "predictions"}
    assert archived == {path: content for path, content in stored.items() if path.parts[0] in parts}
    assert job.run_directory.check_resumable(job.spec) == "current"


def test_sweep_extends_a_follow_run_and_keeps_its_trials(tmp_path):
    run_directory = copy_fixture("follow_run", tmp_path)
    stored = pq.read_table(run_directory / "trials.parquet").to_pylist()

    run_sweep("follow_run", run_directory, "trials=3")

    trials = pq.read_table(run_directory / "trials.parquet").to_pylist()
    assert [trial for trial in trials if trial["trial"] < 2] == stored
    assert len(trials) == 9


def test_updater_keeps_a_logged_withdrawal_when_the_file_is_fed_again(tmp_path):
    live = UpdaterHarness(get_served_bundle(), copy_state("live_state", tmp_path), replay=False)
    item_id = EXPECTED["logs"]["live_state"]["withdrawn_item_id"]
    rows = json.loads(
        json.dumps(csv.read_csv(DIRECTORY / "shop" / "items.csv").to_pylist(), default=str)
    )

    assert live.send_rows("items", rows, exported_at=time.time()) == 0

    items = live.advance_to(live.now).bundle.shop.items
    on_sale = set(items.ids[items.is_on_sale_during(live.now, live.now + 1)])
    assert "new-umbrella" in on_sale
    assert item_id not in on_sale
