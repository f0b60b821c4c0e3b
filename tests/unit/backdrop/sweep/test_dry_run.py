import re

from tests.support.cli_runner import SMALL_SWEEP_OVERRIDES, invoke_command


def read_modification_times(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_dry_run_reports_finished_run_as_cached_without_changing_it(completed_sweep, tiny_dataset):
    directory = completed_sweep.directory
    expected_times = read_modification_times(directory)
    options = "--data", tiny_dataset, "--out", directory, "--dry-run"

    stdout = invoke_command("sweep", *options, *SMALL_SWEEP_OVERRIDES).stdout

    assert "to run" not in stdout
    assert stdout.count("cached") == 7
    assert read_modification_times(directory) == expected_times


def test_dry_run_lists_all_work_of_new_run_without_creating_it(tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = "--data", tiny_dataset, "--out", tmp_path / "run", "--dry-run"

    stdout = invoke_command("sweep", "paper", "variants=[ibtm]", *options).stdout

    assert "cached" not in stdout
    assert re.search(r"ibtm +1 +to build +ibtm.topics=20", stdout)
    assert re.search(r"base +1 +nothing to search", stdout), "the control is added"
    assert re.search(r"Retrain on fresh seeds +14 to run", stdout)
    assert not (tmp_path / "run").exists()
