import gzip
import json
from collections import Counter

import pytest

from recsys.io.dataset import open_dataset
from recsys.io.tables import notices
from recsys.io.tables.deletions import read_deletions
from tests.support.factories import write_files
from tests.support.post_events import START_TIME, format_lines, make_account_event, make_commit

KEPT = make_commit("kept", did="did:plc:b")
POST = make_commit("x", 10)
DELETION = make_commit("x", 20, "delete")
EVENTS = [KEPT, POST, DELETION]


def read_posts(directory, config="", **files):
    """Return the texts that are kept, and the counts of deleted posts by reason."""
    write_files(write_files(directory, dataset_yaml=config) / "posts", **files)
    table = open_dataset(directory).get_table("posts")
    skipped = Counter()
    table = read_deletions([table]).filter_table_source(table)
    batches = filter(None, (table.read_file(path, skipped) for path in table.files))
    texts = [text for batch in batches for text in batch["text"].to_pylist()]
    return texts, {reason: count for (reason, _), count in skipped.items() if "deleted" in reason}


@pytest.mark.parametrize(
    "files",
    [
        pytest.param({"a_jsonl": format_lines(*EVENTS)}, id="same file"),
        pytest.param(
            {"a_jsonl": format_lines(KEPT, POST), "b_txt": json.dumps(DELETION)}, id="later file"
        ),
        pytest.param(
            {"a_jsonl": format_lines(DELETION), "b_jsonl": format_lines(KEPT, POST)},
            id="earlier file name",
        ),
        pytest.param({"a_json": json.dumps(EVENTS)}, id="list"),
        pytest.param({"a_json": json.dumps(EVENTS, indent=2)}, id="indented"),
        pytest.param({"a_jsonl": format_lines(*EVENTS).replace("\n", "\r")}, id="CR"),
        pytest.param({"a_jsonl": '{"delete": \n' + format_lines(*EVENTS)}, id="damaged line"),
        pytest.param(
            {"a.jsonl_gz": gzip.compress(format_lines(*EVENTS).encode())[:-8]}, id="truncated gzip"
        ),
    ],
)
def test_filter_table_source_skips_deleted_post(tmp_path, files):
    assert read_posts(tmp_path, **files) == (["wordkept"], {"deleted post": 1})


@pytest.mark.parametrize(
    ("config", "encoding"), [("posts: {id: []}", "utf-8"), ("posts: {encoding: utf-16}", "utf-16")]
)
def test_filter_table_source_skips_deleted_post_under_table_settings(tmp_path, config, encoding):
    content = format_lines(*EVENTS).encode(encoding)

    assert read_posts(tmp_path, config, a_jsonl=content) == (["wordkept"], {"deleted post": 1})


def test_read_notices_joins_lines_across_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(notices, "READ_BLOCK_BYTES", 7)

    assert read_posts(tmp_path, a_jsonl=format_lines(*EVENTS))[0] == ["wordkept"]


def test_filter_table_source_keeps_post_recreated_after_deletion(tmp_path):
    content = format_lines(POST, DELETION, make_commit("x", 30, text="edited"))

    assert read_posts(tmp_path, a_jsonl=content) == (["edited"], {"deleted post": 1})


def test_filter_table_source_ignores_deletion_of_other_record_with_same_rkey(tmp_path):
    unlike = DELETION | {"commit": DELETION["commit"] | {"collection": "app.bsky.feed.like"}}
    content = format_lines(POST, unlike, DELETION | {"did": "did:plc:b"})

    assert read_posts(tmp_path, a_jsonl=content) == (["wordx"], {})


@pytest.mark.parametrize(
    ("account_events", "is_deleted"),
    [
        ([(20, False, "deleted")], True),
        ([(20, False, "takendown")], True),
        ([(20, True), (30, False, "deactivated")], True),
        ([(30, True), (20, False, "deactivated")], False),
        ([(20, False, "throttled")], False),
        ([(5, False, "deactivated")], False),
    ],
)
def test_filter_table_source_applies_latest_account_status(tmp_path, account_events, is_deleted):
    content = format_lines(KEPT, POST, *(make_account_event(*event) for event in account_events))

    result = read_posts(tmp_path, a_jsonl=content)

    deleted = ["wordkept"], {"deleted or inactive account": 1}
    assert result == (deleted if is_deleted else (["wordkept", "wordx"], {}))


@pytest.mark.parametrize(
    "notice",
    [
        {"delete": {"status": {"id": 9e17, "id_str": "900000000000000001"}}},
        {"status_withheld": {"id": 900000000000000001, "withheld_in_countries": ["DE"]}},
    ],
)
def test_filter_table_source_skips_deleted_tweet_and_its_retweets(tmp_path, notice):
    tweet = {"id_str": "900000000000000001", "created_at": START_TIME, "text": "gone"}
    retweet = tweet | {"id_str": "3", "retweeted_status": tweet}
    kept = tweet | {"id_str": "900000000000000002", "text": "kept"}
    exported = f"id,created_at,text\n900000000000000001,{START_TIME},gone\n"

    result = read_posts(
        tmp_path, a_jsonl=format_lines(notice, tweet, retweet, kept), b_csv=exported
    )

    assert result == (["kept"], {"deleted post": 2, "retweet of a deleted post": 1})
