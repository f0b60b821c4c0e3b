import json
import shutil

import pyarrow.parquet as pq
import pytest

from backdrop.api import load_run
from tests.support.cli_runner import invoke_command
from tests.support.format_1 import DIRECTORY, copy_fixture
from tests.support.minimal_sweep import find_command


def test_recommend_reproduces_evaluation_scores_from_run_directory_alone(
    completed_sweep, tmp_path, monkeypatch
):
    run_directory = shutil.copytree(completed_sweep.directory, tmp_path / "moved")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "empty-cache"))
    predictions = pq.read_table(run_directory / "predictions" / "full" / "boew+iegcn.parquet")
    case = predictions.to_pylist()[100]
    options = "--user", case["user_id"], "--at", case["timestamp"], "--variant", "boew+iegcn"

    command = invoke_command("recommend", run_directory, *options, "--k", 999, "--json")

    response = json.loads(command.stdout)
    scores = {item["item_id"]: item["score"] for item in response["items"]}
    assert scores[case["item_id"]] == pytest.approx(case["score"], abs=1e-4)
    assert list(scores.values()) == sorted(scores.values(), reverse=True)
    assert response["model"] == "boew+iegcn"
    assert response["synthetic"]


def test_recommend_gives_command_for_variant_that_has_reasons():
    run_directory = DIRECTORY / "purchase_run"
    options = "--user", "u 7", "--k", "2", "--exclude-bought", "--explain"
    stdout = invoke_command("recommend", run_directory, *options, "--variant", "shop").stdout

    arguments = find_command(stdout, "--variant")
    explained = invoke_command(*arguments).stdout

    assert {*options, load_run(run_directory).results.best} < set(arguments)
    assert "because" in explained
    assert "because" not in stdout


def test_recommend_rejects_k_above_endpoint_limit(completed_sweep, expect_input_error):
    options = "--user", "u000007", "--k", 10**12

    stderr = expect_input_error("recommend", completed_sweep.directory, *options)

    assert stderr == "error: k can be at most 10,000, not 1000000000000\n"


def test_recommend_prints_verdict_and_applies_stored_threshold(tmp_path):
    run_directory = copy_fixture("purchase_run", tmp_path)
    arguments = "recommend", run_directory, "--user", "u 7", "--explain"
    unfiltered = invoke_command(*arguments).stdout
    results = json.loads((run_directory / "results.json").read_text())
    for variant in results["variants"]:
        variant["effect_threshold"] = 100
    (run_directory / "results.json").write_text(json.dumps(results))

    filtered = invoke_command(*arguments).stdout
    reply = json.loads(invoke_command(*arguments, "--json").stdout)

    assert "for this model: no evidence" in unfiltered
    assert "may be noise" in unfiltered
    assert "+0." in unfiltered
    assert "+0." not in filtered
    assert "over 100.000" in filtered
    assert (reply["verdict"], reply["effect_threshold"]) == ("no evidence", 100)
