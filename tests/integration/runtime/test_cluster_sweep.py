"""Sweeps on a head node and workers that share only a bucket with the driver."""

import json
import operator
import random
import re
import shutil
import signal
import threading
import time
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow.parquet as pq
import pytest
from optuna.trial import TrialState

from backdrop.api import load_run
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.executor import RemoteCall
from backdrop.runs.run_directory import RunDirectory
from backdrop.runtime import RayExecutor, RaySession, ray_compat
from backdrop.storage import ArtifactStore
from backdrop.storage.maintenance import list_store_files
from recsys.evaluation.precision import compute_average_precision
from recsys.paths.storage_path import StoragePath
from tests.support import cli_runner, ray_nodes
from tests.support.cli_runner import SMALL_MODEL_OVERRIDES, run_command
from tests.support.follow_factories import fit_model, load_dataset, mine_itemsets

MINIMAL_OVERRIDES = (*SMALL_MODEL_OVERRIDES, "baselines=[]", "seeds=1", "placebo=false")
DRIVER_STAGES = {"digests", "files"}
SCORED_TRIAL_LINE = re.compile(r"^  \S+ \d+/\d+ +validation ", re.MULTILINE)
LOGICAL_GPU_CLI = """
from backdrop.cli import main
from backdrop.runtime import RayExecutor

RayExecutor.check_gpu = staticmethod(lambda: None)
main()
"""


@dataclass(frozen=True)
class ClusterSweep:
    """A run in the bucket, and the (node name, key) of each store entry that it wrote."""

    location: str
    store_writes: list
    second_sweep_stderr: str


def read_trials(location):
    run = RunDirectory.from_location(location)
    return pq.read_table(run.download_path(run.trials_path)).to_pylist()


def read_scored_journal_records(location):
    """Return the journal's records of trials that ended with a score, in order."""
    journal = StoragePath.from_location(location) / "journal.log"
    if not journal.is_file():
        return []
    records = map(json.loads, journal.read_bytes().splitlines())
    states = TrialState.COMPLETE, TrialState.PRUNED
    return [record for record in records if record.get("state") in states and "values" in record]


@pytest.fixture(scope="module")
def driver_directory(tmp_path_factory):
    """A directory that the driver can read, but no node can."""
    return tmp_path_factory.mktemp("driver")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, bucket, driver_directory, mount_namespaces):
    directory = tmp_path_factory.mktemp("nodes")
    with ray_nodes.start_cluster(directory, bucket, driver_directory) as running_cluster:
        yield running_cluster


@pytest.fixture(scope="module")
def driver_options(cluster, driver_directory):
    """The keyword arguments of `run_command` for a command that connects to the cluster."""
    options = {"XDG_CACHE_HOME": str(driver_directory / "cache"), "cwd": driver_directory}
    return cluster.client_environment | options


@pytest.fixture(scope="module")
def dataset(tiny_dataset, driver_directory):
    """`tiny_dataset` with a file of posts for each day, so that tokenization uses every node."""
    directory = driver_directory / "tiny"
    shutil.copytree(tiny_dataset, directory, ignore=shutil.ignore_patterns("posts*"))
    (directory / "posts").mkdir()
    posts = pq.read_table(tiny_dataset / "posts.parquet")
    days = np.array([created_at.date() for created_at in posts["created_at"].to_pylist()])
    for day in set(days):
        pq.write_table(posts.filter(days == day), directory / "posts" / f"{day}.parquet")
    return directory


@pytest.fixture(scope="module")
def cluster_sweep(cluster, bucket, dataset, driver_directory, driver_options):
    """A part of `completed_sweep` with its data, store and run in the bucket, and then again."""
    source = StoragePath.from_location(dataset)
    target = StoragePath.from_location(bucket.get_url("tiny"))
    for file in source.list_files():
        file.copy_to(target / str(file.relative_to(source)))
    location = bucket.get_url("first")
    arguments = "sweep", "--data", bucket.get_url("tiny"), "--address", cluster.address
    arguments += (*MINIMAL_OVERRIDES, "variants=[boew+iegcn]", f"store={bucket.get_url('store')}")
    second_arguments = "--out", driver_directory / "second"
    with cluster.run_workers("a", "b"):
        run_command(*arguments, "--out", location, **driver_options)
        store_writes = bucket.list_entry_writes("store")
        second_command = run_command(*arguments, *second_arguments, **driver_options)
    return ClusterSweep(location, store_writes, second_command.stderr)


def test_cluster_sweep_runs_ingest_and_trials_on_both_workers(cluster_sweep, cluster):
    stages_by_writer = {}
    for writer, key in cluster_sweep.store_writes:
        stages_by_writer.setdefault(writer, set()).add(key.partition("/")[0])
    ingest_stages = {"tokens", "counts", "pairs"}

    assert stages_by_writer.pop("a") >= ingest_stages
    assert stages_by_writer.pop("b") >= ingest_stages
    assert set().union(*stages_by_writer.values()) == DRIVER_STAGES
    node_ids = {trial["node"] for trial in read_trials(cluster_sweep.location)}
    assert node_ids == {cluster.node_ids["a"], cluster.node_ids["b"]}


def test_cluster_sweep_writes_each_single_node_entry_once(cluster_sweep, bucket, completed_sweep):
    expected_store = ArtifactStore(None)  # that of `completed_sweep`
    actual_store = ArtifactStore(bucket.get_url("store"))
    files = [file for file in list_store_files(actual_store) if file.stage not in DRIVER_STAGES]

    assert set(Counter(key for _, key in cluster_sweep.store_writes).values()) == {1}
    assert {file.stage for file in files} >= {"counts", "vectors", "pairs", "boew", "iegcn"}
    for file in files:
        expected = expected_store.read_entry(file.key)
        assert actual_store.read_entry(file.key).equals(expected, check_metadata=True), file.key


def test_cluster_sweep_writes_single_node_results_to_bucket(cluster_sweep, completed_sweep):
    actual_run = load_run(cluster_sweep.location)
    expected_run = load_run(completed_sweep.directory)

    for name in ("base", "boew+iegcn"):
        assert actual_run.results[name].retrainings == expected_run.results[name].retrainings[:1]
        expected = expected_run.read_predictions(name).query("seed == 1")
        assert actual_run.read_predictions(name).equals(expected)
    assert len(actual_run.recommend("u000007").items) == 10
    assert StoragePath.from_location(f"{cluster_sweep.location}/report.html").is_file()
    stdout = cli_runner.invoke_command("report", cluster_sweep.location).stdout
    report_location = re.search(r"report is (\S+),", stdout)[1]
    assert b"<html" in StoragePath.from_location(report_location).read_bytes()


def test_cluster_sweep_on_same_data_builds_no_entry(cluster_sweep, bucket):
    assert "Trials (4)" in cluster_sweep.second_sweep_stderr
    assert bucket.list_entry_writes("store") == cluster_sweep.store_writes


def test_cluster_sweep_survives_node_loss_in_ingest_and_in_trial(
    cluster, bucket, dataset, driver_directory, driver_options, completed_sweep
):
    """The dataset is local to the driver. Each trial reserves half of a logical GPU."""
    removed_nodes = {}  # by stage
    lock = threading.Lock()

    def replace_first_writer_node(writer, path):
        stage = path.removeprefix("/shop/other-store/").partition("/")[0]
        with lock:
            if stage in ("tokens", "iegcn") and stage not in removed_nodes:
                removed_nodes[stage] = writer
                cluster.remove_node(writer)
                cluster.add_node(f"after-{writer}", gpus=1)

    directory = driver_directory / "node_loss"
    arguments = "sweep", "--data", dataset, "--out", directory, "--address", cluster.address
    arguments += (*MINIMAL_OVERRIDES, "variants=[boew+iegcn]", "gpus=0.5")
    arguments += (f"store={bucket.get_url('other-store')}",)
    script = driver_directory / "logical_gpus.py"
    script.write_text(LOGICAL_GPU_CLI)

    bucket.before_write = replace_first_writer_node
    try:
        with cluster.run_workers("c", "d", gpus=1):
            stderr = run_command(*arguments, script=script, **driver_options).stderr
    finally:
        bucket.before_write = None

    assert len(set(removed_nodes.values())) == 2
    assert "Trials (4), each on 0.5 GPU" in stderr
    retries = re.findall(r"(\S+) \d/2 +(.*), so it will run again", stderr)
    assert retries == [("boew+iegcn", "lost its node")]
    actual_trials = read_trials(directory)
    expected_trials = [
        trial
        for trial in read_trials(completed_sweep.directory)
        if trial["variant"] in ("base", "boew+iegcn")
    ]
    columns = actual_trials[0].keys() - {"trial", "seconds", "node"}
    for actual, expected in zip(actual_trials, expected_trials, strict=True):
        assert {key: actual[key] for key in columns} == {key: expected[key] for key in columns}
    staged_files = StoragePath.from_location(bucket.get_url("other-store/staged")).list_files()
    assert not staged_files, "raw posts remain in the store"


def test_cluster_sweep_keeps_and_never_repeats_trials_when_driver_is_killed(
    cluster, bucket, dataset, driver_options
):
    """Trials are instantaneous, so most kills occur while one is sampled, recorded or uploaded."""
    trial_count = 30
    location = bucket.get_url("killed")
    arguments = "sweep", "--data", dataset, "--out", location, "--address", cluster.address
    arguments += (*MINIMAL_OVERRIDES, "variants=[recent]", f"trials={trial_count}", "parallel=2")
    arguments += ("refit=true",)
    arguments += (f"store={bucket.get_url('third-store')}",)
    rng = random.Random(7)
    stderr = ""
    records_after_kills = []

    with cluster.run_workers("e", "f"):
        for trials_before_kill in (0, 1, 3):
            process = cli_runner.start_command(*arguments, **driver_options)
            with cli_runner.terminate_on_exit(process):
                stderr += cli_runner.wait_for_output(process, "Join Ray")
                for _ in range(trials_before_kill):
                    stderr += cli_runner.wait_for_output(process, " validation ")
                time.sleep(rng.uniform(0, 0.1))
                process.kill()
                stderr += process.stderr.read()
                assert process.wait() == -signal.SIGKILL, stderr
            records = read_scored_journal_records(location)
            assert len(records) >= len(SCORED_TRIAL_LINE.findall(stderr))
            records_after_kills.append(records)
        stderr += run_command(*arguments, **driver_options).stderr

    final_records = read_scored_journal_records(location)
    for records in records_after_kills:
        assert records == final_records[: len(records)]
    assert len(SCORED_TRIAL_LINE.findall(stderr)) <= trial_count
    half_lives = [trial["recent.half_life"] for trial in read_trials(location)]
    assert len(final_records) == len(half_lives) == len(set(half_lives)) == trial_count


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        pytest.param([], "a worker can't see the store", id="unshared store"),
        pytest.param(["gpus=1"], "gpus=1 cannot be satisfied", id="no GPU node"),
    ],
)
def test_cluster_sweep_rejects_unusable_cluster_before_any_stage(
    cluster, dataset, driver_options, tmp_path, overrides, expected_message
):
    arguments = "sweep", "--data", dataset, "--out", tmp_path, "--address", cluster.address

    with cluster.run_workers("g"):
        stderr = run_command(*arguments, *overrides, status=2, **driver_options).stderr

    assert expected_message in stderr
    assert "✓" not in stderr


def test_cluster_sweep_times_out_with_one_error_after_last_node_leaves(
    cluster, bucket, dataset, driver_options
):
    arguments = "sweep", "--data", dataset, "--address", cluster.address
    arguments += f"store={bucket.get_url('timeout-store')}", "node_wait=1s"

    with cluster.run_workers("h"):
        process = cli_runner.start_command(*arguments, **driver_options)
        with cli_runner.terminate_on_exit(process):
            cli_runner.wait_for_output(process, "Copy posts")
            cluster.remove_node("h")
            _, stderr = process.communicate(timeout=100)

    lines = stderr.splitlines()
    assert process.returncode == 2, stderr
    assert lines[1].startswith("error: no node with a CPU became available within node_wait=1s")
    assert all(line.startswith("To resume") for line in lines[2::2]), stderr
    assert "node_wait=60s" in lines[-1]


def test_cluster_sweep_of_hybrid_recommender_matches_direct_fit(
    cluster, bucket, driver_directory, driver_options, microblog_dataset
):
    directory = shutil.copytree(microblog_dataset, driver_directory / "microblog")
    location = bucket.get_url("follows")
    arguments = "sweep", "--data", directory, "--out", location, "--address", cluster.address
    arguments += "variants=[hybrid+learned]", "trials=1", "seeds=1"

    with cluster.run_workers("a"):
        run_command(*arguments, f"store={bucket.get_url('follows-store')}", **driver_options)

    data = load_dataset(directory)[0]
    model = fit_model(data, mine_itemsets(data.graph.keywords), "hybrid+learned", seed=1)
    scores = model.score_impressions(data.validation)
    expected_map = compute_average_precision(data.validation, scores).mean()
    result = load_run(location).results["hybrid+learned"]
    assert result.validation["map@3"] == pytest.approx(expected_map)


def test_session_connects_to_cluster_between_private_sessions(cluster, tmp_path, monkeypatch):
    # This imports Ray, which then ignores the variable that the loopback cluster's clients need.
    for name, value in ray_compat.LOOPBACK_CONSTANTS.items():
        monkeypatch.setattr(ray_compat.get_constants_module(), name, value)
    for name, value in cluster.client_environment.items():
        monkeypatch.setenv(name, value)
    results = []

    with cluster.run_workers("a"):
        for address in (None, cluster.address, None):
            session = RaySession(CallbackList(), tmp_path / "ray.log", address=address)
            with RayExecutor(session) as executor:
                executor.run_calls("Negate", [RemoteCall(operator.neg, results.append)], 1)

    assert results == [-1, -1, -1]
