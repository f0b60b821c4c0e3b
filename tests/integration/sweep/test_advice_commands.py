"""Runs the commands that a run's summary and errors print, on the local executor."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from backdrop import api
from backdrop.report.advice import list_warnings
from backdrop.tasks.purchases.task import PurchaseTask
from tests.support.cli_runner import invoke_command
from tests.support.minimal_sweep import (
    DATASET,
    OVERRIDES,
    find_command,
    raise_divergence,
    read_settings,
    read_trials,
)


def test_advice_adds_seeds_and_placebos(minimal_run):
    stdout = invoke_command("extend", minimal_run, "variants=[bow]").stdout

    stdout = invoke_command(*find_command(stdout, "placebo=")).stdout
    stdout = invoke_command(*find_command(stdout, "seeds=")).stdout

    results = api.load_run(minimal_run).results
    assert len(results["bow.placebo"].retrainings) == results.seeds == 3
    assert not re.search("placebo=|seeds=", stdout)


def test_advice_starts_longer_run_from_best_trials(minimal_run):
    stdout = invoke_command("report", minimal_run).stdout

    invoke_command(*find_command(stdout, "train.epochs="))

    longer_run = minimal_run.with_name("my run-epochs-2")
    changes = {"train.epochs": 2, "warm_start": str(minimal_run)}
    assert read_settings(longer_run) == read_settings(minimal_run) | changes
    assert len(api.load_run(longer_run).results["base"].retrainings[0].curve) == 2


def test_advice_searches_ablation_that_improves_model(minimal_run):
    addition = {"variants": ["shop"], "ablate": ["shop.history"], "metrics": ["mrr"]}
    results = api.extend(minimal_run, settings=addition).results
    row = results["shop~shop.history"]
    assert row.kind == "ablation"
    improving_row = replace(row, ablation=replace(row.ablation, verdict="hurts"))
    results = replace(results, variants=[*results.servable_variants, improving_row])
    text = "\n".join(f"  {advice.command}" for advice in list_warnings(results, minimal_run))

    invoke_command(*find_command(text, "variants="))

    results = api.load_run(minimal_run).results
    assert [variant.name for variant in results.servable_variants] == ["base", "shop", row.name]
    assert all("mrr" in variant.test for variant in results.variants)


def test_advice_lifts_time_budget(minimal_run):
    stdout = invoke_command("extend", minimal_run, "trials=2", "time_budget=0").stdout
    assert len(read_trials(minimal_run)) == 1

    invoke_command(*find_command(stdout, "time_budget="))

    assert len(read_trials(minimal_run)) == 2


def test_advice_replaces_failed_trial(minimal_run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(PurchaseTask, "fit", raise_divergence)
        stdout = invoke_command("extend", minimal_run, "trials=2").stdout

    invoke_command(*find_command(stdout, "trials="))

    assert [trial["validation"] is None for trial in read_trials(minimal_run)] == [
        False,
        True,
        False,
    ]


def test_advice_starts_different_sweep_in_unused_directory(minimal_run):
    shutil.copytree(minimal_run, "my run-2")
    arguments = (
        "sweep",
        "--data",
        DATASET,
        "--out",
        minimal_run,
        *OVERRIDES,
        "executor=local",
        "seed=1",
    )

    invoke_command(*find_command(invoke_command(*arguments, status=2).stderr, "sweep"))

    assert read_settings(Path("my run-3")) == read_settings(minimal_run) | {"seed": 1}
