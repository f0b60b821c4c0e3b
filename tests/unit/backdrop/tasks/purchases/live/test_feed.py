import json

import pytest

from backdrop.tasks.purchases.live.feed import MAX_ROWS_PER_REQUEST, RowUploadPlan, ServedRun
from backdrop.tasks.purchases.live.row_parsing import parse_rows
from backdrop.tasks.purchases.serving_state import ParsingOptions
from recsys.errors import InputError
from recsys.io.tables import NUMBERS_AS_STRINGS, RowFilters
from tests.support.cli_runner import find_free_port
from tests.support.factories import write_files
from tests.support.updater_harness import TIMEZONE, parse_local_time

TOKYO_OPTIONS = ParsingOptions("ja", [True], (10, 16, 22), TIMEZONE)
NOON = parse_local_time("2017-09-17 12:00")
PURCHASE = {"user_id": "7", "item_id": "007", "timestamp": "2017-09-17T03:00:00Z"}


def parse_json_rows(table, *rows):
    return parse_rows(
        table, json.loads(json.dumps(rows), **NUMBERS_AS_STRINGS), TOKYO_OPTIONS, ["brand"]
    )


def plan_requests(*paths, start=0, end=None, **run_fields):
    """Return the table name and rows of each request, and the counts of dropped rows."""
    plan = RowUploadPlan.from_paths(paths, ServedRun(TIMEZONE, **run_fields), {"posts": start}, end)
    requests = [(table, json.loads(body)) for table, body in plan.iter_requests()]
    return requests, dict(plan.dropped_counts)


def test_feed_applies_adjacent_dataset_yaml(tmp_path):
    write_files(
        tmp_path,
        dataset_yaml="timezone: UTC\ninteractions: {user_id: Customer}\nusers: {user_id: Customer}",
        **{"interactions-0917_csv": "Customer;item_id;timestamp\n7;007;2017-09-17 03:00\n;8;\n"},
    )
    ((table, rows),), dropped_counts = plan_requests(tmp_path / "interactions-0917.csv")
    assert parse_json_rows(table, *rows).events == parse_json_rows(table, PURCHASE).events
    assert dropped_counts == {("interactions", "no user_id"): 1}


def test_feed_applies_time_bounds_in_run_timezone(tmp_path):
    lines = "".join(f"2017-09-17 {hour}:00,傘\n" for hour in (13, 12, 11)) + "2099-01-01,傘"
    write_files(tmp_path / "posts", **{"0917_csv": f"created_at,text\n{lines}"})
    ((table, rows),), dropped_counts = plan_requests(
        tmp_path / "posts" / "0917.csv", start=NOON, end=NOON + 1
    )
    assert [event.time for event in parse_json_rows(table, *rows).events] == [NOON]
    reasons = "before 2017-09-17T12:00:00+09:00; see --from", "dated in the future", "after --until"
    assert dropped_counts == {("posts", reason): 1 for reason in reasons}


def test_feed_keeps_identical_posts_in_one_request(tmp_path):
    lines = "".join(f"{NOON + index // 3},傘\n" for index in range(MAX_ROWS_PER_REQUEST + 1))
    requests, _ = plan_requests(write_files(tmp_path, posts_csv=f"created_at,text\n{lines}"))
    keys = {event.key for table, rows in requests for event in parse_json_rows(table, *rows).events}
    assert (len(requests), len(keys)) == (2, MAX_ROWS_PER_REQUEST + 1)


def test_feed_sends_item_row_from_last_file(tmp_path):
    write_files(
        tmp_path, items1_csv="item_id,text\n1,傘\n2,靴\n", items2_csv="item_id,text\n1,鍋\n"
    )
    ((_, rows),), dropped_counts = plan_requests(tmp_path / "items1.csv", tmp_path / "items2.csv")
    assert {row["item_id"]: row["text"] for row in rows} == {"1": "鍋", "2": "靴"}
    assert dropped_counts == {("items", "a later row replaces it"): 1}


@pytest.mark.parametrize(
    ("later_start", "expected"),
    [
        pytest.param(NOON + 40, [(NOON + 10, NOON + 40), (NOON + 40, None)], id="relisted"),
        pytest.param(NOON + 10, [(NOON + 10, None)], id="same start"),
        pytest.param(NOON, [(NOON, None)], id="earlier start"),
        pytest.param(4 * 10**9, [(4 * 10**9, None)], id="postponed"),
    ],
)
def test_feed_keeps_the_past_part_of_a_window_that_a_later_file_replaces(
    tmp_path, later_start, expected
):
    header = "item_id,text,available_from\n"
    write_files(
        tmp_path,
        items1_csv=f"{header}1,傘,{NOON + 10}\n",
        items2_csv=f"{header}1,傘,{later_start}\n",
    )

    ((table, rows),), _ = plan_requests(tmp_path / "items1.csv", tmp_path / "items2.csv")

    listings = [event.row for event in parse_json_rows(table, *rows).events]
    assert [(row["available_from"], row["available_until"]) for row in listings] == expected


def test_feed_accepts_partial_dataset_and_reports_unused_file(tmp_path):
    dataset_yaml = "items: {file: goods.csv}\ninteractions: {file: absent.csv}"
    write_files(
        tmp_path, dataset_yaml=dataset_yaml, goods_csv="item_id,text\n1,傘\n", orders_csv=""
    )
    ((table, _),), dropped_counts = plan_requests(tmp_path)
    assert (table, [name for name, _ in dropped_counts]) == ("items", ["orders.csv"])


def test_feed_rejects_file_of_unknown_table(tmp_path):
    with pytest.raises(InputError, match="which table"):
        plan_requests(write_files(tmp_path, chatter_csv="created_at,text\n") / "chatter.csv")


def test_feed_applies_the_runs_filters_to_a_file_with_no_dataset_yaml(tmp_path):
    rows = f"user_id,item_id,timestamp,channel\n7,a,{NOON},web\n8,a,{NOON},store\n0,a,{NOON},web\n"
    write_files(tmp_path, interactions_csv=rows)
    row_filters = {"interactions": RowFilters(only={"channel": ("web",)}, guests=("0",))}

    ((_, purchases),), dropped_counts = plan_requests(tmp_path, row_filters=row_filters)

    assert [purchase["user_id"] for purchase in purchases] == ["7"]
    assert {reason for _, reason in dropped_counts} == {"by only: channel", "a guest"}


def test_feed_sends_the_runs_item_attributes_from_a_file_with_no_dataset_yaml(tmp_path):
    write_files(tmp_path, items_csv="item_id,text,Brand,stock\n1,傘,acme,3\n")

    ((_, (item,)),), _ = plan_requests(tmp_path, item_attributes=["brand", "color"])

    assert (item["brand"], "stock" in item, "color" in item) == ("acme", False, False)


def test_feed_sends_every_separate_sale_window_of_an_item(tmp_path):
    header = "item_id,text,available_from,available_until\n"
    write_files(
        tmp_path,
        items1_csv=f"{header}1,first,2017-01-01,2017-01-05\n1,replaced,2017-02-01,2017-02-05\n",
        items2_csv=f"{header}1,moved,2017-02-03,2017-02-09\n",
    )

    ((_, rows),), _ = plan_requests(tmp_path / "items1.csv", tmp_path / "items2.csv")

    first, replaced, moved = (event.row for event in parse_json_rows("items", *rows).events)
    assert [row["text"] for row in (first, replaced, moved)] == ["first", "replaced", "moved"]
    assert replaced["available_until"] == moved["available_from"]


def test_feed_leaves_out_a_post_that_a_later_file_deletes(tmp_path):
    def make_event(operation, key):
        commit = {"operation": operation, "collection": "app.bsky.feed.post", "rkey": key}
        record = {"record": {"text": key}} if operation == "create" else {}
        return json.dumps({"did": "did:plc:a", "time_us": NOON * 10**6, "commit": commit | record})

    created = f"{make_event('create', 'kept')}\n{make_event('create', 'gone')}\n"
    write_files(tmp_path, posts1_jsonl=created, posts2_jsonl=make_event("delete", "gone") + "\n")

    ((_, posts),), dropped_counts = plan_requests(
        tmp_path / "posts1.jsonl", tmp_path / "posts2.jsonl"
    )

    assert [post["text"] for post in posts] == ["kept"]
    assert dropped_counts["posts", "deleted post"] == 1


def test_feed_reports_unreachable_server(tmp_path, expect_input_error):
    message = expect_input_error("feed", tmp_path, "--url", f"127.0.0.1:{find_free_port()}")

    assert "can't reach" in message
