from backdrop.api import load_run
from tests.support.cli_runner import invoke_command, invoke_sweep, run_server
from tests.support.factories import copy_without_posts
from tests.support.updater_harness import assert_scored_as_evaluated, read_evaluated_cases

OVERRIDES = ("baselines=[recent]", "trials=1", "seeds=1", "train.epochs=1", "vectors.size=16")


def get_scores(client, **query_fields):
    query = {"user_id": "u000001", "k": 1000} | query_fields
    items = client.post("/v1/recommend", json=query).raise_for_status().json()["items"]
    return {item["item_id"]: item["score"] for item in items}


def test_run_without_posts_is_served_and_follows_new_rows(tiny_dataset, tmp_path):
    dataset = copy_without_posts(tiny_dataset, tmp_path / "shop")
    sweep = invoke_sweep(dataset, tmp_path / "run", *OVERRIDES, "variants=[base,shop]")
    results = load_run(sweep.directory).results
    assert not results.stream
    assert {variant.name for variant in results.variants} == {"base", "shop", "recent"}
    last_case = read_evaluated_cases(sweep.directory, "shop")[-1]

    with run_server(sweep.directory, "--replay", "--variant", "shop") as (_, client):
        url_option = "--url", client.base_url
        feed = invoke_command("feed", tiny_dataset, *url_option)
        assert "the served run has no posts" in feed.stderr
        response = assert_scored_as_evaluated(client, last_case)

        scores = get_scores(client, at=response["at"])
        item_id = min(scores, key=scores.get)
        late_time = int(last_case["timestamp"].timestamp()) - 13 * 3600  # in an earlier segment
        rows = [
            {"user_id": f"new{index}", "item_id": item_id, "timestamp": late_time}
            for index in range(50)
        ]
        assert client.post("/v1/interactions", json=rows).json()["late"] == len(rows)
        assert get_scores(client, at=response["at"])[item_id] != scores[item_id]

        rejection = client.post("/v1/posts", json=[{"created_at": late_time, "text": "台風"}])
        assert rejection.status_code == 422
        assert "no posts table" in rejection.json()["detail"]

        invoke_command("swap", sweep.directory, "--variant", "recent", *url_option)
        assert client.get("/v1/status").json()["model"] == "recent"
