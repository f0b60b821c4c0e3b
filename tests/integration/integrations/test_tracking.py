"""Sweeps with the real trackers: an SQLite MLflow store, event files, and W&B offline."""

import os
import select
import socket
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest

from backdrop import api
from backdrop.integrations.tracking import callback, client
from backdrop.integrations.tracking.mlflow_writer import MlflowWriter
from backdrop.integrations.tracking.registry import TRACKERS, Tracker
from backdrop.integrations.tracking.tracked_run import TrackedRun
from backdrop.integrations.tracking.worker_process import WorkerProcess
from backdrop.protocols.callbacks import CallbackList, SweepInfo
from backdrop.runs.run_directory import RunDirectory
from backdrop.runs.run_spec import RunSpec
from tests.support.cli_runner import ROOT, invoke_sweep
from tests.support.recording_callback import RecordingCallback
from tests.support.tracker_readers import READERS, read_mlflow_runs, read_tensorboard_runs

OVERRIDES = ("variants=[base]", "baselines=[]", "seeds=1", "train.epochs=2", "vectors.size=16")
ALL_TRACKERS = "tracking=mlflow,tensorboard,wandb"
SECRET = "0123456789abcdef" * 2 + "01234567"  # as long as a W&B key
FAKE_TRACKER = Tracker("fake", "Fake", "fake", "tests.support.fake_tracker:FakeWriter")
SWEEP = TrackedRun(key="sweep", kind="sweep", name="sweep")
TRIAL = TrackedRun(key="trial", kind="trial", name="trial")


def get_tracker_variables():
    prefixes = ("MLFLOW_", "WANDB_")
    return {name: value for name, value in os.environ.items() if name.startswith(prefixes)}


@contextmanager
def isolate_trackers(directory):
    """Work in `directory` with no tracker settings, and fail on any non-loopback connection.

    The audit hook covers Python. W&B's service is a Go program, which gets a proxy on loopback.
    """
    with pytest.MonkeyPatch.context() as patch, socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy_variables = [name for name in os.environ if name.upper().endswith("_PROXY")]
        for name in {*get_tracker_variables(), *proxy_variables}:
            patch.delenv(name)
        patch.chdir(directory)
        patch.setenv("HOME", str(directory))
        patch.setenv("NETRC", str(directory / ".netrc"))
        patch.setenv("XDG_CONFIG_HOME", str(directory / ".config"))
        patch.setenv("PYTHONPATH", str(ROOT / "tests" / "fence"))
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # for the client in this process
        patch.setenv("NO_PROXY", "127.0.0.1")
        for name in ("HTTP_PROXY", "HTTPS_PROXY"):
            patch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        yield patch
        assert not select.select([proxy], [], [], 0)[0], "a tracker tried to leave loopback"


@pytest.fixture
def environment(tmp_path):
    with isolate_trackers(tmp_path) as patch:
        yield patch


@contextmanager
def start_user_runs(directory):
    """Yield the active MLflow and W&B runs of a user who calls `sweep` inside them."""
    import mlflow
    import wandb

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        settings = wandb.Settings(console="off", silent=True, x_disable_stats=True)
        wandb_run = wandb.init(dir=directory / "user", mode="offline", settings=settings)
    try:
        with pytest.MonkeyPatch.context() as patch, mlflow.start_run() as mlflow_run:
            patch.setenv("MLFLOW_RUN_ID", mlflow_run.info.run_id)
            patch.setenv("WANDB_RUN_ID", wandb_run.id)
            yield mlflow_run, wandb_run
    finally:
        wandb.teardown()


class InterruptSecondTrial(api.SweepCallback):
    """Interrupts the sweep after every callback has had the second trial's first epoch."""

    is_due = False

    def on_epoch_end(self, trial, metrics):
        self.is_due = trial.number == 2

    def on_stage_progress(self, stage, steps):
        if self.is_due:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def starts(tiny_dataset, tmp_path_factory):
    """What the trackers hold after each start of one sweep: interrupted, resumed and extended."""
    directory = tmp_path_factory.mktemp("tracking")
    run_directory = directory / "run"

    def read_trackers():
        return {name: read_runs(directory) for name, read_runs in READERS.items()}

    with isolate_trackers(directory) as patch:
        import mlflow
        import wandb

        # The first trial may end before a busy machine has imported the libraries.
        patch.setattr(callback, "ERROR_FLUSH_TIMEOUT_SECONDS", callback.FLUSH_TIMEOUT_SECONDS)
        settings = [*OVERRIDES, ALL_TRACKERS, "executor=local", "trials=2"]
        with start_user_runs(directory) as (mlflow_run, wandb_run):
            variables_before = get_tracker_variables()
            with pytest.raises(KeyboardInterrupt):
                api.sweep(
                    data=tiny_dataset,
                    out=run_directory,
                    settings=settings,
                    callbacks=[InterruptSecondTrial()],
                )
            user_state = SimpleNamespace(
                variables_before=variables_before,
                variables_after=get_tracker_variables(),
                are_runs_active=mlflow.active_run() is mlflow_run and wandb.run is wandb_run,
                mlflow_run=mlflow.get_run(mlflow_run.info.run_id),
                wandb_values={**wandb_run.config, **wandb_run.summary},
            )
        interrupted = read_trackers()
        invoke_sweep(tiny_dataset, run_directory, *settings)
        resumed = read_trackers()
        output = invoke_sweep(tiny_dataset, run_directory, *OVERRIDES, ALL_TRACKERS, "trials=3")
        return SimpleNamespace(
            interrupted=interrupted,
            resumed=resumed,
            extended=read_trackers(),
            output=output,
            user_state=user_state,
        )


def get_sweep(runs):
    (sweep,) = (run for run in runs if run.is_sweep)
    return sweep


def list_trials(runs):
    return [run for run in runs if not run.is_sweep]


def count_workers():
    children = psutil.Process().children(recursive=True)
    commands = [" ".join(child.as_dict(["cmdline"])["cmdline"] or ()) for child in children]
    return sum("tracking.worker" in command for command in commands)


@pytest.mark.parametrize("tracker", READERS)
def test_tracker_has_parameters_and_curve_of_each_trial_once(starts, tracker):
    rows = pq.read_table(starts.output.directory / "trials.parquet").to_pylist()
    searched_keys = rows[0].keys() & starts.output.results["record"]["search"].keys()
    trials = list_trials(starts.extended[tracker])

    assert len(trials) == len(rows) == 3
    for row in rows:
        (trial,) = (run for run in trials if all(run.params[k] == row[k] for k in searched_keys))
        assert trial.params["variant"] == "base"
        assert trial.status == row["state"]
        assert [epoch for epoch, _ in trial.curve] == list(range(1, len(row["curve"]) + 1))
        assert [value for _, value in trial.curve] == pytest.approx(row["curve"])
        assert trial.summary["best/ndcg@10"] == pytest.approx(row["validation"])


@pytest.mark.parametrize("tracker", READERS)
def test_tracker_has_settings_final_metrics_and_report(starts, tracker):
    sweep = get_sweep(starts.extended[tracker])
    (variant,) = starts.output.results["variants"]

    assert sweep.status == "complete"
    assert (sweep.params["train.epochs"], sweep.params["trials"]) == (2, 3)
    for metric, value in variant["test"].items():
        assert sweep.summary[f"test/{metric}"] == pytest.approx(value)
        assert sweep.summary[f"variants/base/test/{metric}"] == pytest.approx(value)
    if tracker == "tensorboard":
        tables = sorted(starts.output.directory.glob("tables/*.md"))
        assert sweep.report == "".join(path.read_text() for path in tables) != ""
    else:
        assert sweep.report == (starts.output.directory / "report.html").read_text()


@pytest.mark.parametrize("tracker", READERS)
def test_tracker_marks_interrupted_sweep_and_trial(starts, tracker):
    runs = starts.interrupted[tracker]

    assert get_sweep(runs).status == "interrupted"
    assert sorted((trial.status, len(trial.curve)) for trial in list_trials(runs)) == [
        ("complete", 2),
        ("interrupted", 1),
    ]


@pytest.mark.parametrize("tracker", READERS)
def test_tracker_continues_same_runs_when_resumed_or_extended(starts, tracker):
    interrupted_ids, resumed_ids, extended_ids = (
        sorted(run.id for run in runs[tracker])
        for runs in (starts.interrupted, starts.resumed, starts.extended)
    )

    assert interrupted_ids == resumed_ids
    assert len(extended_ids) == 4
    assert set(resumed_ids) < set(extended_ids)


def test_tracking_prints_destinations_and_no_warning(starts):
    lines = [line for line in starts.output.stderr.splitlines() if "Tracking with" in line]
    directory = starts.output.directory.parent

    assert sorted(lines) == [
        f"Tracking with MLflow in sqlite:///{directory}/mlflow.db",
        f"Tracking with TensorBoard in {directory}/run/tensorboard",
        f"Tracking with W&B in {directory}/wandb (offline)",
    ]


def test_tracking_leaves_user_runs_and_environment_unchanged(starts):
    state = starts.user_state

    assert state.variables_after == state.variables_before
    assert state.are_runs_active
    assert state.mlflow_run.info.status == "RUNNING"
    assert state.mlflow_run.data.params == state.mlflow_run.data.metrics == {}
    assert [key for key in state.wandb_values if not key.startswith("_")] == []


def test_tracking_adds_stored_trials_of_follows_run(microblog_dataset, tmp_path, environment):
    overrides = ("trials=2", "seeds=1", "variants=[hybrid]", "baselines=[]")
    recorder = RecordingCallback()
    settings = [*overrides, "executor=local"]
    api.sweep(data=microblog_dataset, out="run", settings=settings, callbacks=[recorder])
    (_, sweep), *_, report_event, end_event = (
        event for event in recorder.events if not event[0].startswith("stage")
    )
    assert (sweep.location, sweep.settings["trials"]) == (str(tmp_path / "run"), 2)
    assert report_event == ("report_written", tmp_path / "run" / "report.html")
    assert end_event[0] == "sweep_end"

    output = invoke_sweep(microblog_dataset, tmp_path / "run", *overrides, "tracking=tensorboard")

    runs = read_tensorboard_runs(tmp_path)
    objective = output.results["objective"]
    scores = pq.read_table(output.directory / "trials.parquet")["validation"].to_pylist()
    tracked_scores = [trial.summary[f"best/{objective}"] for trial in list_trials(runs)]
    assert sorted(tracked_scores) == pytest.approx(sorted(scores))
    best = api.load_run(output.directory).results[output.results["best"]]
    assert get_sweep(runs).summary[f"test/{objective}"] == pytest.approx(best.test[objective])


def test_tracking_warns_once_for_each_hanging_server(tiny_dataset, tmp_path, environment):
    environment.setattr(client, "RESPONSE_TIMEOUT_SECONDS", 2)
    with socket.create_server(("127.0.0.1", 0)) as server:  # it never accepts
        address = f"127.0.0.1:{server.getsockname()[1]}"
        environment.setenv("MLFLOW_TRACKING_URI", f"http://user:{SECRET}@{address}")
        environment.setenv("WANDB_BASE_URL", f"http://{address}")
        environment.setenv("WANDB_API_KEY", SECRET)

        output = invoke_sweep(tiny_dataset, tmp_path / "run", *OVERRIDES, ALL_TRACKERS, "trials=1")

        assert select.select([server], [], [], 0)[0], "no tracker connected"
    for label in ("MLflow", "W&B"):
        assert output.stderr.count(f"Tracking with {label}") == 1
        assert f"Tracking with {label} failed (no response within 2 s)" in output.stderr
    assert SECRET not in output.stderr
    assert get_sweep(read_tensorboard_runs(tmp_path)).status == "complete"
    assert count_workers() == 0


def test_tracking_keeps_id_and_event_files_in_bucket(bucket, environment):
    run = RunDirectory.from_location(bucket.get_url("tracked"), writable=True)
    sweep = SweepInfo(str(run.root), "backdrop sweep", settings={}, search={})
    trial = api.TrialInfo("a", "base", 1, {}, max_epochs=1, objective="ndcg@10")

    def run_failing_sweep():
        tracking = callback.TrackingCallback([TRACKERS["tensorboard"]], run)
        spec = RunSpec("sweep", settings={}, search={}, data={})
        with run.acquire_for_sweep(spec), CallbackList([tracking]).track_sweep(sweep):
            tracking.on_trial_start(trial)
            tracking.on_epoch_end(trial, {"ndcg@10": 0.5})
            raise ZeroDivisionError

    for _ in range(2):
        with pytest.raises(ZeroDivisionError):
            run_failing_sweep()

    names = [path.name for path in (run.root / "tensorboard" / "trials").list_files()]
    assert sum(name.startswith("events.") for name in names) == 1


def test_mlflow_writer_removes_failure_of_resumed_sweep(tmp_path, environment):
    environment.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    environment.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")  # so that it is restored
    MlflowWriter(tmp_path).write_run(replace(SWEEP, status="failed", tags={"failure": "no disk"}))
    assert get_sweep(read_mlflow_runs(tmp_path)).params["backdrop.failure"] == "no disk"

    writer = MlflowWriter(tmp_path)
    for status in ("running", "complete"):
        writer.write_run(replace(SWEEP, status=status))

    assert "backdrop.failure" not in get_sweep(read_mlflow_runs(tmp_path)).params


def wait_until(predicate, timeout_seconds=60):
    deadline = time.monotonic() + timeout_seconds
    while not predicate():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_tracker_client_retries_after_failures_and_warns_once(tmp_path, environment, caplog):
    environment.setattr(client, "RETRY_DELAYS_SECONDS", (0,))
    environment.setenv("FAKE_TOKEN", SECRET)
    (tmp_path / "failures").write_text("raise\nexit")
    writes_path = tmp_path / "writes"
    writes_path.touch()
    tracker_client = client.TrackerClient(FAKE_TRACKER, RunDirectory(tmp_path), SWEEP)

    tracker_client.submit_run(TRIAL)
    tracker_client.submit_run(replace(TRIAL, status="complete"))
    wait_until(lambda: "trial" in writes_path.read_text())
    tracker_client.submit_run(replace(SWEEP, status="complete"))
    tracker_client.close(deadline=time.monotonic() + 60)

    assert writes_path.read_text().splitlines()[-2:] == ["trial complete", "sweep complete"]
    (warning,) = (record.getMessage() for record in caplog.records if record.levelname == "WARNING")
    assert "Fake failed (ConnectionError: [redacted] was rejected)" in warning


def test_tracker_client_does_not_wait_for_hanging_request(tmp_path, environment, caplog):
    environment.setattr(client, "RESPONSE_TIMEOUT_SECONDS", 0.2)
    failures_path = tmp_path / "failures"
    failures_path.write_text("hang")
    tracker_client = client.TrackerClient(FAKE_TRACKER, RunDirectory(tmp_path), SWEEP)
    tracker_client.submit_run(TRIAL)
    wait_until(lambda: not failures_path.read_text())
    start_time = time.monotonic()

    for index in range(1000):  # more than the socket's buffer holds
        tracker_client.submit_run(replace(TRIAL, key=str(index), name="x" * 10_000))
    tracker_client.close(deadline=start_time + 60)

    assert time.monotonic() - start_time < 5
    assert caplog.text.count("no response within 0.2 s") == 1
    assert count_workers() == 0


def test_worker_marks_runs_interrupted_when_driver_disconnects(tmp_path, environment):
    worker = WorkerProcess(FAKE_TRACKER.writer, tmp_path, os.environ)
    worker.receive_reply()
    worker.write_run(SWEEP)
    worker.write_run(TRIAL)

    worker.close()

    writes = (tmp_path / "writes").read_text().splitlines()
    assert writes[2:] == ["trial interrupted", "sweep interrupted"]
