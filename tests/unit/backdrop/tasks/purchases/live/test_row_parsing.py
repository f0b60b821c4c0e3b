import json
from dataclasses import replace

import pytest

from backdrop.tasks.purchases.live.row_parsing import parse_rows
from backdrop.tasks.purchases.serving_state import ParsingOptions
from recsys.errors import DataError
from recsys.io.tables import NUMBERS_AS_STRINGS, RowFilters
from tests.support.updater_harness import TIMEZONE, parse_local_time

TOKYO_OPTIONS = ParsingOptions("ja", [True], (10, 16, 22), TIMEZONE)
NOON = parse_local_time("2017-09-17 12:00")
PURCHASE = {"user_id": "7", "item_id": "007", "timestamp": "2017-09-17T03:00:00Z"}


def parse_json_rows(table, *rows, options=TOKYO_OPTIONS):
    return parse_rows(table, json.loads(json.dumps(rows), **NUMBERS_AS_STRINGS), options, ["brand"])


@pytest.mark.parametrize(
    "change",
    [
        {"user_id": 7},
        {"user_id": 7.0},
        {"user_id": " 7 "},
        {"timestamp": "2017/9/17 12:00"},
        {"timestamp": NOON},
        {"timestamp": NOON * 1000},
        {"basket": {"total": 3}},
    ],
)
def test_parse_rows_normalizes_purchase_fields(change):
    (event,) = parse_json_rows("interactions", PURCHASE | change).events
    assert event == parse_json_rows("interactions", PURCHASE).events[0]
    assert event.row == {"user_id": "7", "item_id": "007", "timestamp": NOON}


def test_parse_rows_tokenizes_text_with_nul_and_lone_surrogate():
    (event,) = parse_json_rows(
        "posts", {"ID": 2**63 + 1, "Created At": NOON, "text": "台風\0と\ud83d傘"}
    ).events
    assert (event.key, event.row["words"]) == (f"id {2**63 + 1} {NOON // 86_400}", ["台風", "傘"])


def test_parse_rows_uses_table_timezone_and_extended_tweet():
    tweet = {"created_at": "2017-09-17 03:00", "text": "…", "extended_tweet": {"full_text": "傘"}}
    (event,) = parse_json_rows(
        "posts", tweet, options=replace(TOKYO_OPTIONS, table_timezones={"posts": "UTC"})
    ).events
    assert (event.time, event.row["words"]) == (NOON, ["傘"])


def test_parse_rows_keys_identical_posts_by_occurrence():
    post = {"created_at": NOON, "text": "台風"}
    first, second = (event.key for event in parse_json_rows("posts", post, post).events)
    assert first != second
    assert parse_json_rows("posts", post).events[0].key == first


def test_parse_rows_reports_misspelled_column():
    item = {"item_id": 1, "text": "傘", "Brand": "x", "available_untill": NOON}
    assert parse_json_rows("items", item).ignored_columns == ["available_untill"]


@pytest.mark.parametrize(
    ("table", "rows", "expected_message"),
    [
        ("interactions", [{"user": 1, "item_id": 1, "timestamp": NOON}], "no row has user_id"),
        ("interactions", [PURCHASE, PURCHASE | {"item_id": " "}], "row 2 has no item_id"),
        ("interactions", [PURCHASE | {"user_id": ["7"]}], "row 1: user_id must be text"),
        ("interactions", [PURCHASE | {"user_id": "u" * 1001}], "over 1,000 characters"),
        ("interactions", [PURCHASE | {"timestamp": "17/09/2017"}], "write the year first"),
        ("interactions", [PURCHASE | {"User ID": "8"}], "more than one column"),
        ("posts", [{str(index): 1} for index in range(201)], "at most 200"),
        ("posts", [{"created_at": NOON, "text": "", "\ud800": 1}], "name of a field"),
        ("items", [{"item_id": 1, "text": "傘", "price": "ask"}], "no plain number"),
        ("items", [{"item_id": 1, "text": "傘"}, {"item_id": 1, "text": "靴"}], "different rows"),
    ],
)
def test_parse_rows_rejects_invalid_row_with_cause(table, rows, expected_message):
    with pytest.raises(DataError, match=expected_message):
        parse_json_rows(table, *rows)


def test_parse_rows_rejects_zoneless_time_if_run_has_no_timezone():
    with pytest.raises(DataError, match="had a zone"):
        parse_json_rows(
            "interactions",
            PURCHASE | {"timestamp": "2017-09-17 12:00"},
            options=replace(TOKYO_OPTIONS, timezone=None),
        )


FILTERED_OPTIONS = replace(
    TOKYO_OPTIONS,
    row_filters={
        "interactions": RowFilters(
            only={"channel": ("web",)}, without={"staff": ("yes",)}, guests=("0",), quantity=("n",)
        ),
        "posts": RowFilters(only={"lang": ("ja",)}),
        "items": RowFilters(without={"stage": ("recalled",)}),
    },
)


@pytest.mark.parametrize(
    ("fields", "expected_reason"),
    [
        ({"quantity": -1}, "a return"),
        ({"n": 0}, "a return"),
        ({"user_id": 0}, "a guest"),
        ({"channel": "store"}, "by only: channel"),
        ({"Staff": "YES"}, "by without: staff"),
        ({"status": "cancelled"}, "cancelled or refunded: status"),
    ],
)
def test_parse_rows_applies_run_filters(fields, expected_reason):
    batch = parse_json_rows(
        "interactions", PURCHASE | {"user_id": "other"} | fields, PURCHASE, options=FILTERED_OPTIONS
    )

    assert batch.events == parse_json_rows("interactions", PURCHASE).events
    assert (batch.dropped_counts, batch.ignored_columns) == ({expected_reason: 1}, [])


def test_parse_rows_filters_posts():
    posts = [{"created_at": NOON, "text": "傘", "lang": language} for language in ("ja", "en")]

    batch = parse_json_rows("posts", *posts, options=FILTERED_OPTIONS)

    assert (len(batch.events), batch.dropped_counts) == (1, {"by only: lang": 1})


def test_parse_rows_numbers_invalid_row_among_all_rows():
    rows = [
        PURCHASE | {"quantity": -1, "user_id": None},
        PURCHASE,
        PURCHASE | {"user_id": None},
        PURCHASE,
    ]

    with pytest.raises(DataError, match="row 3 has no user_id"):
        parse_json_rows("interactions", *rows)


def test_parse_rows_converts_filtered_item_to_free_listing():
    item = {"item_id": "a", "text": "傘", "price": "5", "stage": "recalled"}
    variants = [item | {"item_id": "b"}, item | {"item_id": "b", "stage": "open"}]

    batch = parse_json_rows("items", item, *variants, options=FILTERED_OPTIONS)

    assert [(event.key, event.row["price"]) for event in batch.events] == [("a", "0"), ("b", "5")]
