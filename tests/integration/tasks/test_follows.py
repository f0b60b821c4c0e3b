"""The follows task on Ray and behind the server."""

import pyarrow.parquet as pq
import pytest

from backdrop.api import load_run
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.runs.formats import to_json_value
from backdrop.tasks.registry import open_task_data
from tests.support import cli_runner, reference_hybrid
from tests.support.follow_factories import itemsets_to_dict
from tests.support.follow_sweep import FOLLOW_SWEEP_OVERRIDES, read_test_labels

CASE_COUNT = 60


@pytest.fixture(scope="module")
def overrides(tmp_path_factory):
    """The sweep's overrides, with an empty store so that mining is not cached."""
    return *FOLLOW_SWEEP_OVERRIDES, f"store={tmp_path_factory.mktemp('store')}"


@pytest.fixture(scope="module")
def follow_sweep(microblog_dataset, overrides, tmp_path_factory):
    directory = tmp_path_factory.mktemp("run")
    command = cli_runner.run_command(
        "sweep", "--data", microblog_dataset, "--out", directory, *overrides
    )
    return cli_runner.SweepOutput.from_command(directory, command)


def test_sharded_mining_matches_brute_force(follow_sweep, overrides, microblog_dataset):
    _, task_data = open_task_data(DataRequest(None, overrides, microblog_dataset, CallbackList()))
    dataset, _ = task_data.load_dataset()
    user_keywords = list(reference_hybrid.Microblog(microblog_dataset).keywords.values())

    itemsets = task_data.mine_frequent_itemsets(None)  # without an executor, it must be cached

    expected = reference_hybrid.mine_brute_force(user_keywords, 0.0005, 3, 5000)
    assert itemsets_to_dict(itemsets, dataset.graph.keyword_ids) == expected
    assert "(1 shard)" not in follow_sweep.stderr


def test_server_returns_evaluated_rankings_with_keyword_classes(follow_sweep, microblog_dataset):
    run = load_run(follow_sweep.directory)
    predictions = pq.read_table(run.folder / "predictions" / "hybrid+learned.parquet").to_pylist()
    exported_seed = run.results["hybrid+learned"].seed
    cases = [row for row in predictions if row["seed"] == exported_seed][:CASE_COUNT]
    labels_by_user = read_test_labels(microblog_dataset)
    item_keywords = reference_hybrid.Microblog(microblog_dataset).item_keywords
    reason_count = 0

    with cli_runner.run_server(run.folder) as (process, client):
        for case in cases:
            labels = labels_by_user[case["user_id"]]
            query = {"user_id": case["user_id"], "candidates": list(labels), "k": 100}
            items = client.post("/v1/recommend", json=query | {"explain": True}).json()["items"]
            item_ids = [item["item_id"] for item in items]
            assert item_ids[:3] == case["item_ids"]
            ranked_labels = [labels[item_id] for item_id in item_ids]
            average_precision = reference_hybrid.compute_average_precision(ranked_labels)
            assert average_precision == pytest.approx(case["metric:map@3"])
            for item in items:
                for reason in item["because"]:
                    keywords = set(map(int, reason["word"].split("+")))
                    assert keywords & item_keywords[int(item["item_id"])].keys()
                    reason_count += 1
        assert reason_count > CASE_COUNT
        assert items == to_json_value(run.recommend(**query, explain=True))["items"]
        assert client.get("/healthz").json() == {"status": "ok"}

        write_response = client.post("/v1/items", json=[{"item_id": "1", "text": "x"}])
        assert write_response.status_code == 422
        assert "takes no new rows" in write_response.text
        assert "rows" not in process.startup_log.casefold()

        swap_response = client.post("/v1/model", json={"run": str(run.folder), "variant": "hybrid"})
        assert swap_response.json()["model"] == "hybrid"
        assert client.post("/v1/recommend", json=query).json()["model"] == "hybrid"
