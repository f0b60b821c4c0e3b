"""Rows, item changes, a swap and storage failures on one real server. The tests run in order."""

import csv
import os
import shutil
import stat

import pytest

from backdrop.api import load_run
from tests.support import cli_runner
from tests.support.format_1 import copy_fixture
from tests.support.updater_harness import parse_local_time

USER_ID = "u000007"
OVERRIDES = "variants=[shop]", "baselines=[]", "trials=1", "seeds=1", "train.epochs=1"


def read_items(dataset):
    with (dataset / "items.csv").open(newline="") as file:
        return {row["item_id"]: row for row in csv.DictReader(file)}


def write_items(dataset, rows):
    with (dataset / "items.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)


def run_sweep(dataset, extra_yaml):
    with (dataset / "dataset.yaml").open("a") as file:
        file.write(extra_yaml)
    cli_runner.invoke_sweep(dataset, dataset.parent / "run", *OVERRIDES)
    return load_run(dataset.parent / "run")


def get_scores(client, **query):
    response = client.post("/v1/recommend", json={"user_id": USER_ID, "k": 1000} | query)
    return {item["item_id"]: item["score"] for item in response.raise_for_status().json()["items"]}


def post_rows(client, table, rows):
    return client.post(f"/v1/{table}", json=rows).raise_for_status().json()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return copy_fixture("shop", tmp_path_factory.mktemp("first"))


@pytest.fixture(scope="module")
def run(dataset):
    return run_sweep(dataset, "interactions: {guests: [visitor]}\n")


@pytest.fixture(scope="module")
def item_ids(run):
    """Items that are on sale at the time of the server's resting clock."""
    return sorted(item.item_id for item in run.recommend(USER_ID, 1000).items)


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    directory = tmp_path_factory.mktemp("state")
    directory.chmod(0o755)
    return directory


@pytest.fixture(scope="module")
def client(run, state, bucket):
    with cli_runner.run_server(run.folder, "--state", state) as (_, client):
        yield client


@pytest.fixture(scope="module")
def now(client):
    return client.get("/v1/status").json()["now"]


def test_state_is_private_in_an_existing_directory(client, state):
    paths = [*state.glob("events.sqlite*"), state / "models"]

    assert len(paths) == 4
    assert [path for path in paths if path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)] == []


def test_post_interactions_drops_returns_and_guests(client, item_ids, now):
    purchase = {"item_id": item_ids[0], "timestamp": parse_local_time(now) - 60}
    returns = [purchase | {"user_id": f"u{number}", "quantity": -1} for number in range(30)]

    response = post_rows(client, "interactions", [*returns, purchase | {"user_id": "visitor"}])

    assert (response["accepted"], response["repeats"]) == (0, 0)
    assert response["left_out"] == {"a return": 30, "a guest": 1}
    assert client.get("/v1/status").json()["log"]["rows"]["interactions"] == 0


def test_post_items_keeps_sales_of_an_earlier_window(client, run, dataset):
    before = get_scores(client)
    purchased_ids = run.model().list_purchased_items(USER_ID, run.model().default_time)
    items = read_items(dataset)
    window = {"available_from": "2017-09-01", "available_until": "2017-09-09"}

    post_rows(client, "items", [items[item_id] | window for item_id in set(purchased_ids)])

    assert len(purchased_ids) > 3
    assert get_scores(client) == pytest.approx(before, abs=1e-5)
    assert get_scores(client, at="2017-09-02").keys() == set(purchased_ids)


def test_feed_of_an_unchanged_file_keeps_a_withdrawal(client, dataset, item_ids, now):
    cli_runner.invoke_command("feed", dataset, "--url", client.base_url)
    post_rows(client, "items", [read_items(dataset)[item_ids[1]] | {"available_until": now}])
    os.utime(dataset / "items.csv")

    cli_runner.invoke_command("feed", dataset, "--url", client.base_url)

    assert get_scores(client).keys() == set(item_ids) - {item_ids[1]}


def test_swap_takes_the_newer_information_on_each_item(
    client, dataset, item_ids, now, tmp_path_factory
):
    withdrawn, recalled = item_ids[1:3]
    newer_dataset = shutil.copytree(dataset, tmp_path_factory.mktemp("second") / "shop")
    items = read_items(newer_dataset)
    items[recalled]["available_until"] = now
    branded_rows = [row | {"brand": "abc"[index % 3]} for index, row in enumerate(items.values())]
    write_items(newer_dataset, branded_rows)
    newer_run = run_sweep(newer_dataset, "items: {attributes: [brand]}\n")

    cli_runner.invoke_command("swap", newer_run.folder, "--url", client.base_url)

    # For a user with no history, so that the withdrawal changes no other item's score.
    response = newer_run.recommend("nobody", 1000, at=now)
    expected = {item.item_id: item.score for item in response.items if item.item_id != withdrawn}
    assert expected.keys() == set(item_ids) - {withdrawn, recalled}
    assert get_scores(client, user_id="nobody") == pytest.approx(expected, abs=1e-4)


def test_swap_answers_503_during_a_bucket_outage(client, bucket, monkeypatch):
    monkeypatch.setattr(bucket, "down", True)

    response = client.post("/v1/model", json={"run": bucket.get_url("run")})

    assert response.status_code == 503
    assert "s3://shop/run" in response.json()["detail"]


def test_write_answers_503_after_the_state_directory_is_deleted(client, state, item_ids, now):
    shutil.rmtree(state)

    response = client.post(
        "/v1/interactions", json=[{"user_id": "u", "item_id": item_ids[0], "timestamp": now}]
    )

    assert response.status_code == 503
    assert "was deleted" in response.json()["detail"]
    assert get_scores(client)
