"""A small sweep on Ray through the command line, whose model then answers over HTTP."""

import pytest

from tests.support import cli_runner
from tests.support.updater_harness import assert_scored_as_evaluated, read_evaluated_cases

pytestmark = pytest.mark.smoke

VARIANT = "lightgbm:shop+realtime"
OVERRIDES = (
    *cli_runner.SMALL_MODEL_OVERRIDES,
    f"variants=[{VARIANT}]",
    "baselines=[repeat]",
    "lightgbm.rounds=5",
    "seeds=1",
)


@pytest.fixture(scope="module")
def sweep(tiny_dataset, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    options = "--data", tiny_dataset, "--out", directory
    cache = str(tmp_path_factory.mktemp("cache"))
    command = cli_runner.run_command("sweep", *options, *OVERRIDES, XDG_CACHE_HOME=cache)
    return cli_runner.SweepOutput.from_command(directory, command)


def test_sweep_on_ray_prints_results_and_progress_and_logs_ray_output(sweep):
    first_score = sweep.results["variants"][0]["test"]["ndcg@10"]

    assert f"{first_score:.4f}" in sweep.stdout
    assert "✓ Start Ray" in sweep.stderr
    assert f"{VARIANT} 2/2" in sweep.stderr
    assert "INFO" in (sweep.directory / "ray.log").read_text()
    assert "INFO" not in sweep.stdout + sweep.stderr
    assert cli_runner.run_command("report", sweep.directory).stdout == sweep.stdout


def test_replay_over_http_gives_evaluation_scores(sweep, tiny_dataset):
    """The server keeps a model version for each of the last few segments that it was fed."""
    cases = read_evaluated_cases(sweep.directory, VARIANT)[:12]

    with cli_runner.run_server(sweep.directory, "--replay", "--variant", VARIANT) as (_, client):
        until = str(int(cases[-1]["timestamp"].timestamp()) + 1)
        cli_runner.invoke_command("feed", tiny_dataset, "--until", until, "--url", client.base_url)

        for case in cases:
            assert assert_scored_as_evaluated(client, case)["model"] == VARIANT
