"""Sweeps on the local executor that train too many models for the unit suite."""

import re
import shutil

import pyarrow.parquet as pq

from tests.support.cli_runner import (
    SMALL_MODEL_OVERRIDES,
    SMALL_SWEEP_OVERRIDES,
    invoke_command,
    invoke_sweep,
)


def read_trials(run_directory):
    return pq.read_table(run_directory / "trials.parquet").to_pylist()


def test_sweep_selects_models_independently_of_test_period(completed_sweep, perturbed_sweep):
    variants = {variant["name"]: variant for variant in completed_sweep.results["variants"]}
    perturbed = {variant["name"]: variant for variant in perturbed_sweep.results["variants"]}

    for key in ("best", "selection"):
        assert perturbed_sweep.results[key] == completed_sweep.results[key]
    assert perturbed.keys() == variants.keys()
    for name, variant in variants.items():
        for key in ("params", "retrainings", "validation"):
            assert perturbed[name][key] == variant[key]
    for name in ("base", "boew", "boew+iegcn"):
        assert perturbed[name]["test"] != variants[name]["test"]


def test_sweep_with_more_trials_and_seeds_extends_run_as_dry_run_planned(
    completed_sweep, tiny_dataset, tmp_path
):
    directory = shutil.copytree(completed_sweep.directory, tmp_path / "run")
    overrides = *SMALL_SWEEP_OVERRIDES, "trials=3", "seeds=4"
    options = "--data", tiny_dataset, "--out", directory, "--dry-run"
    plan = invoke_command("sweep", *overrides, *options).stdout

    sweep = invoke_sweep(tiny_dataset, directory, *overrides)

    assert "4 to run, 10 cached" in plan
    assert "Trials (4)" in sweep.stderr
    (params,) = re.findall(r"boew\+iegcn 3/3 +validation .*  (.*)", sweep.stderr)
    assert params in plan
    assert sweep.results["seeds"] == 4
    earlier_trials = [trial for trial in read_trials(directory) if trial["trial"] < 2]
    assert earlier_trials == read_trials(completed_sweep.directory)


def test_sweep_with_time_budget_reports_equal_trial_counts(tiny_dataset, tmp_path):
    overrides = (
        *SMALL_MODEL_OVERRIDES,
        "variants=[boew]",
        "baselines=[recent]",
        "trials=500",
        "seeds=1",
        "placebo=false",
        "time_budget=1s",
    )

    sweep = invoke_sweep(tiny_dataset, tmp_path, *overrides)

    (trial_count,) = {variant["trials"] for variant in sweep.results["variants"]}
    for text in (sweep.stdout, (tmp_path / "report.html").read_text()):
        assert f"The time budget ended the search at {trial_count} of 500 trials" in text


def test_sweep_of_short_dataset_explains_missing_verdict(tiny_dataset, tmp_path):
    dataset = shutil.copytree(tiny_dataset, tmp_path / "data")
    split = "split: {validation_from: 2017-06-10, test_from: 2017-06-28}"
    (dataset / "dataset.yaml").write_text(f"timezone: Asia/Tokyo\n{split}")
    overrides = "variants=[bow]", "baselines=[]", "trials=1", "seeds=1", "train.epochs=1"

    sweep = invoke_sweep(dataset, tmp_path / "run", *overrides)

    base, bow = sweep.results["variants"]
    assert (base["name"], bow["verdict"]) == ("base", "no evidence")
    assert "low" not in bow["lift"]["ndcg@10"]
    for text in (sweep.stdout, (sweep.directory / "report.html").read_text()):
        assert "at least 3 seeds, not 1, and 7 test days, not 1" in text
        assert "A placebo needs two whole weeks" in text
