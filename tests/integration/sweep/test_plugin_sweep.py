"""Plug-in models and metrics, the full protocol and ablations, in one sweep without Ray."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from backdrop.api import ConfigError, load_run
from tests.support.cli_runner import SMALL_MODEL_OVERRIDES, invoke_command, invoke_sweep
from tests.support.doc_examples import write_example_plugins

BOOSTER_SOURCE = """
from dataclasses import dataclass
import numpy as np
from backdrop.api import SweepCallback
from recsys.models import Model
from recsys.settings import Section
from recsys.signals import ByItem, Signal

@dataclass(frozen=True)
class Sales(Signal):
    reads = "sales"
    feature_groups = {"count": [0], "constant": [1]}

    def step(self, state, past):
        sales = past.sales.select_between((past.hour - 48) * 3600, past.hour * 3600)
        counts = np.bincount(sales.item, minlength=len(past.item_ids))
        return state, ByItem(np.column_stack([counts, np.ones(len(counts))]))

@dataclass(frozen=True)
class BoosterSettings(Section):
    name = "booster"
    divisor: int = 1

class Booster(Model):
    is_stochastic = False
    settings_type = BoosterSettings

    def fit(self, data):
        self.weight = 1 // self.settings.divisor
        yield

    def score(self, requests):
        return self.weight * requests.items.features[requests.item_indices, 0]

    def save(self):
        return {"weight": str(self.weight)}

    def load(self, state):
        self.weight = int(state["weight"])

class Printer(SweepCallback):
    def on_sweep_end(self, results):
        print("callback saw", results.best)

SIGNALS = {"sold": Sales}
MODELS = {"booster": Booster}
CALLBACKS = {"printer": Printer}
"""
OBJECTIVE = "rbp@20"


@pytest.fixture(scope="module")
def plugins(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plugins")
    (directory / "booster.py").write_text(BOOSTER_SOURCE)
    return write_example_plugins(directory) | {"booster": directory / "booster.py"}


@pytest.fixture(scope="module")
def overrides(plugins):
    return (
        *SMALL_MODEL_OVERRIDES,
        f"plugins=[{plugins['towers']},{plugins['diversity']},{plugins['booster']}]",
        "variants=[towers:boew,booster:sold]",
        "baselines=[recent]",
        "search.towers.width=[4,8]",
        "search.booster.divisor=[1,0]",
        f"objective={OBJECTIVE}",
        "protocol=full",
        "full.pairs=20000",
        "metrics=[coverage@3]",
        "ablate=[sold.count,sold.constant,boew]",
    )


@pytest.fixture(scope="module")
def output(tiny_dataset, tmp_path_factory, overrides):
    return invoke_sweep(tiny_dataset, tmp_path_factory.mktemp("run"), *overrides)


@pytest.fixture(scope="module")
def results(output):
    return load_run(output.directory).results


def test_plugin_network_is_searched_and_compared_with_control_and_placebo(results):
    towers = results["towers:boew"]

    assert towers.control == "towers:base"
    assert towers.trials == 2
    assert towers.params["towers.width"] in (4, 8)
    assert towers.verdict
    assert towers.lift[OBJECTIVE].value != 0
    assert towers.over_placebo[OBJECTIVE].value != 0


def test_objective_and_protocol_decide_search(output, results):
    trials = pq.read_table(output.directory / "trials.parquet").to_pylist()
    recent_scores = [trial["validation"] for trial in trials if trial["variant"] == "recent"]
    predictions = pq.read_table(output.directory / "predictions" / "recent.parquet")

    assert (results.objective, results.protocol) == (OBJECTIVE, "full")
    assert max(recent_scores) == results["recent"].validation[OBJECTIVE]
    assert results.cases["test"] == len(predictions)
    assert 0 < results["recent"].test["coverage@3"] < 1


def test_plugin_model_error_fails_only_its_trial(results):
    assert results["booster:sold"].failed == 1
    assert any("booster.py, line 29: ZeroDivisionError" in text for text in results.cautions)


def test_plugin_callback_receives_results(output, results):
    assert f"callback saw {results.best}" in output.stdout


def test_ablation_finds_only_group_that_model_reads(output, results):
    ablations = results.ablations

    assert ablations["booster:sold~sold.count"].gain.value > 0.01
    assert ablations["booster:sold~sold.constant"].gain.value == 0
    assert ablations["towers:boew~boew"].whole == "towers:boew"
    assert results["towers:boew~boew"].params == results["towers:boew"].params
    assert not list((output.directory / "models").glob("*~*"))


def test_bundle_loads_plugin_model_only_if_named_and_unchanged(output, plugins, tmp_path):
    changed_plugin = shutil.copy(plugins["towers"], tmp_path)
    (tmp_path / "towers.py").write_text(plugins["towers"].read_text() + "# changed")
    arguments = "recommend", output.directory, "--user", "u000007", "--json"
    arguments += "--variant", "towers:boew"

    with pytest.raises(ConfigError, match="name its module with --plugin"):
        load_run(output.directory).recommend("u000007", variant="towers:boew")
    with pytest.raises(ConfigError, match="has changed since"):
        load_run(output.directory, [changed_plugin]).recommend("u000007", variant="towers:boew")
    reply = json.loads(invoke_command(*arguments, "--plugin", plugins["towers"]).stdout)

    assert (reply["model"], len(reply["items"])) == ("towers:boew", 10)


def test_sweep_adds_metric_without_retraining(tiny_dataset, output, overrides, tmp_path):
    directory = shutil.copytree(output.directory, tmp_path / "run")

    extended = invoke_sweep(tiny_dataset, directory, *overrides, "metrics=[coverage@3,novelty@3]")

    assert "Retrain" not in extended.stderr
    for row, old_row in zip(extended.results["variants"], output.results["variants"], strict=True):
        assert row["test"].pop("novelty@3") > 1
        assert row["test"] == old_row["test"]
