import re
import shutil
from datetime import timedelta

import pyarrow.parquet as pq
import pytest
import yaml

from backdrop.config.formatting import format_key_values
from backdrop.config.search_space import Range
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.sweep.failures import list_search_warnings
from backdrop.sweep.sampling import fit_warm_start_params
from backdrop.tasks.sweep_job import SweepJob
from recsys.errors import ConfigError
from tests.support.cli_runner import invoke_command
from tests.support.simulated_search import SimulatedSearch, run_trial


def read_ranked_params(run_directory, variant, keys):
    rows = pq.read_table(run_directory / "trials.parquet").sort_by([("validation", "descending")])
    return [
        {key: row[key] for key in keys} for row in rows.to_pylist() if row["variant"] == variant
    ]


def open_job(dataset, run_directory, *overrides):
    return SweepJob.from_request(
        DataRequest("quick", overrides, dataset, CallbackList()), run_directory
    )


def copy_with_shifted_test_start(dataset, directory, day_count):
    shutil.copytree(dataset, directory)
    config = yaml.safe_load((directory / "dataset.yaml").read_text())
    config["split"]["test_from"] += timedelta(days=day_count)
    (directory / "dataset.yaml").write_text(yaml.safe_dump(config))
    return directory


@pytest.mark.parametrize(
    ("dimension", "default", "value", "expected"),
    [
        pytest.param(Range(0.1, 0.5), 0.2, 0.3, 0.3, id="in range"),
        pytest.param(Range(1, 8), 4, 32, 8, id="above range"),
        pytest.param((1, 5, 9), 1, 6, 5, id="between choices"),
        pytest.param((True, False), True, False, False, id="boolean"),
        pytest.param(("a", "b"), "b", "a", "a", id="text"),
        pytest.param(("a", "b"), "b", "c", "b", id="removed text"),
        pytest.param(Range(1, 8), 4, None, 4, id="new key"),
        pytest.param(Range(1, 8), 4, "a", 4, id="another type"),
    ],
)
def test_fit_warm_start_params_selects_nearest_value(dimension, default, value, expected):
    params = fit_warm_start_params({"x": dimension}, {"x": default}, [{"x": value, "y": 0}])

    assert params == [{"x": expected}]


def test_fit_warm_start_params_keeps_first_three_distinct_points():
    ranked_settings = [{"x": value} for value in (20, 30, 2, 5, 1)]

    params = fit_warm_start_params({"x": Range(1, 8)}, {"x": 4}, ranked_settings)

    assert params == [{"x": 8}, {"x": 2}, {"x": 5}]


def test_open_studies_tries_best_trials_first_and_resumes_without_run(completed_sweep, tmp_path):
    earlier_run = shutil.copytree(completed_sweep.directory, tmp_path / "earlier")
    keys = "boew.fp", "boew.bp", "train.negatives", "train.lr"
    expected_params = read_ranked_params(earlier_run, "boew", keys)
    SimulatedSearch(tmp_path / "journal", f"warm_start={earlier_run}", "trials=1").run()
    shutil.rmtree(earlier_run)

    overrides = f"warm_start={earlier_run}", "trials=3", "baselines=[recent]"
    search = SimulatedSearch(tmp_path / "journal", *overrides)
    run_trial(search.studies[1])

    assert [trial.params for trial in search.studies[1].trials[:2]] == expected_params
    assert list_search_warnings(search.studies)[0] == (
        "warm_start gave no trials for iegcn, recent, so the other variants have had more search."
    )


def test_dry_run_lists_warm_start_with_pinned_value(completed_sweep, tiny_dataset, tmp_path):
    (best_params, _) = read_ranked_params(
        completed_sweep.directory, "boew+iegcn", ["train.lr", "graph.phi"]
    )
    options = "--data", tiny_dataset, "--out", tmp_path / "run", "--dry-run"
    overrides = f"warm_start={completed_sweep.directory}", "search.gcn.size=[4,8,32]"

    stdout = invoke_command("sweep", *options, *overrides).stdout

    first_trial = re.search(r"boew\+iegcn +1 (.*?)boew\+iegcn +2 ", stdout, re.DOTALL)[1]
    assert set(format_key_values(best_params | {"gcn.size": 8}).split()) <= set(first_trial.split())


@pytest.mark.parametrize("day_count", [0, 1])
def test_sweep_job_accepts_warm_start_that_precedes_test_period(
    completed_sweep, tiny_dataset, tmp_path, day_count
):
    dataset = copy_with_shifted_test_start(tiny_dataset, tmp_path / "data", day_count)

    job = open_job(dataset, tmp_path / "run", f"warm_start={completed_sweep.directory}")

    assert job.spec.settings["warm_start"] == str(completed_sweep.directory)


def test_sweep_job_rejects_warm_start_validated_on_test_period(
    completed_sweep, tiny_dataset, tmp_path
):
    dataset = copy_with_shifted_test_start(tiny_dataset, tmp_path / "data", -1)

    with pytest.raises(ConfigError, match=r"warm_start: .* later than \d+ of this sweep's test"):
        open_job(dataset, tmp_path / "run", f"warm_start={completed_sweep.directory}")


def test_sweep_job_rejects_warm_start_without_shared_variant(
    completed_sweep, tiny_dataset, tmp_path
):
    overrides = f"warm_start={completed_sweep.directory}", "variants=[shop]", "baselines=[random]"

    with pytest.raises(ConfigError, match=r"searched none of this sweep's variants; it has .*boew"):
        open_job(tiny_dataset, tmp_path / "run", *overrides)


def test_sweep_rejects_warm_start_that_is_not_a_run(expect_input_error, tiny_dataset, tmp_path):
    options = "--data", tiny_dataset, "--out", tmp_path / "run"

    stderr = expect_input_error("sweep", *options, f"warm_start={tmp_path / 'missing'}")

    assert re.search(r"warm_start: .*missing is not a run", stderr)
    assert not (tmp_path / "run").exists()
