"""Whole sweeps of the purchase task through the command line, on the local executor."""

import shutil

from tests.support.cli_runner import (
    SMALL_SWEEP_OVERRIDES,
    invoke_command,
)


def test_sweep_prints_results_to_stdout_and_progress_to_stderr(completed_sweep):
    first_score = completed_sweep.results["variants"][0]["test"]["ndcg@10"]

    assert completed_sweep.results["synthetic"] is True
    assert "[synthetic data]" in completed_sweep.stdout
    assert f"{first_score:.4f}" in completed_sweep.stdout
    assert "candidates, not 100" in completed_sweep.stdout
    assert "boew+iegcn 2/2" in completed_sweep.stderr


def test_sweep_of_finished_run_prints_same_results_without_starting_ray(
    completed_sweep, tiny_dataset, tmp_path
):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "run")
    options = "--data", tiny_dataset, "--out", directory

    command = invoke_command("sweep", *options, *SMALL_SWEEP_OVERRIDES, "executor=ray")

    expected = completed_sweep.stdout.replace(str(completed_sweep.directory), str(directory))
    assert command.stdout.split() == expected.split()
    assert "Retrain" not in command.stderr
    assert "Test and export" not in command.stderr


def test_sweep_rejects_run_with_other_settings_or_data(
    completed_sweep, tiny_dataset, tmp_path, expect_input_error
):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "run")
    arguments = "sweep", "--out", directory, *SMALL_SWEEP_OVERRIDES
    other_dataset = shutil.copytree(tiny_dataset, tmp_path / "other")
    with (other_dataset / "users.csv").open("a") as users:
        users.write("late,,,\n")

    settings_message = expect_input_error(*arguments, "--data", tiny_dataset, "seed=1")
    data_message = expect_input_error(*arguments, "--data", other_dataset)

    assert "seed was 0 and is now 1" in settings_message
    assert "data.users has changed" in data_message
