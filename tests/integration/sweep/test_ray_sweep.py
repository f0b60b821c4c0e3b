"""A real sweep on Ray through the command line."""

import json
import signal
from contextlib import suppress

import psutil
import pyarrow.parquet as pq

from tests.support import cli_runner

EXECUTOR_DEPENDENT_COLUMNS = ["node", "seconds", "trial"]


def read_trials(directory):
    table = pq.read_table(directory / "trials.parquet")
    return table.drop_columns(EXECUTOR_DEPENDENT_COLUMNS).to_pylist()


def test_sweep_resumes_to_results_of_local_executor_after_interrupt_and_kill(
    completed_sweep, tiny_dataset, tmp_path
):
    directory = tmp_path / "run"
    arguments = "sweep", "--data", tiny_dataset, "--out", directory
    arguments += cli_runner.SMALL_SWEEP_OVERRIDES

    process = cli_runner.start_command(*arguments)
    with cli_runner.terminate_on_exit(process):
        cli_runner.wait_for_output(process, "Writing to")
        concurrent_command = cli_runner.run_command(*arguments, status=2)
        assert "another sweep is writing" in concurrent_command.stderr
        cli_runner.wait_for_output(process, "base 1/2")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130

    process = cli_runner.start_command(*arguments)
    with cli_runner.terminate_on_exit(process):
        cli_runner.wait_for_output(process, "✓ Trials", "✓ Retrain")
        orphans = psutil.Process(process.pid).children(recursive=True)
        process.kill()
        process.wait()
    for orphan in orphans:
        with suppress(psutil.NoSuchProcess):
            orphan.kill()

    assert "Resuming" in cli_runner.run_command(*arguments).stderr
    results = json.loads((directory / "results.json").read_text())
    for actual, expected in zip(
        results["variants"], completed_sweep.results["variants"], strict=True
    ):
        actual["trial"] = expected["trial"]  # an interrupted trial consumes a trial number
    assert results["variants"] == completed_sweep.results["variants"]
    assert results["best"] == completed_sweep.results["best"]
    assert read_trials(directory) == read_trials(completed_sweep.directory)
