"""The same three posts in every format that collectors write."""

import gzip
import json
import shutil
import zlib
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from recsys.errors import DataError
from recsys.text.tokenizer import tokenize_texts
from tests.support.cli_runner import ROOT
from tests.support.factories import write_files
from tests.support.table_reader import read_table

EXPORTS_DIRECTORY = ROOT.parent / "shared" / "data" / "exports"
TEXTS = ["猫が好き", "長い投稿の最後まで読む", "雨の日は傘"]
TIMES = [1_500_000_000, 1_500_000_600, 1_500_090_000]
IDS = [str(900_000_000_000_000_001 + n) for n in range(3)]


def format_times(time_format):
    return [datetime.fromtimestamp(time, UTC).strftime(time_format) for time in TIMES]


def format_json_lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def make_tweets(time_format, *extra_fields):
    rows = zip(IDS, format_times(time_format), TEXTS, extra_fields, strict=True)
    return [
        {"id": id_, "created_at": time, "text": text} | fields for id_, time, text, fields in rows
    ]


V1_TWEETS = make_tweets(
    "%a %b %d %H:%M:%S +0000 %Y",
    {"id": 9e17, "id_str": IDS[0], "quoted_status": {"text": "引用"}},
    {"text": "長い投稿…", "extended_tweet": {"full_text": TEXTS[1]}},
    {"text": "RT @a: 雨…", "retweeted_status": {"extended_tweet": {"full_text": TEXTS[2]}}},
)
RETWEET_REFERENCE = {"type": "retweeted", "id": "5"}
V2_TWEETS = make_tweets(
    "%Y-%m-%dT%H:%M:%S.000Z",
    {"referenced_tweets": [{"type": "quoted", "id": "4"}]},
    {"text": "長い投稿…", "note_tweet": {"text": TEXTS[1]}},
    {"text": "RT @a: 雨…", "referenced_tweets": [RETWEET_REFERENCE]},
)
INCLUDES = {"includes": {"tweets": [{"id": "4", "text": "引用"}, {"id": "5", "text": TEXTS[2]}]}}
ARCHIVE_TWEETS = [
    {"tweet": {"id_str": id_, "created_at": tweet["created_at"], "full_text": text}}
    for id_, tweet, text in zip(IDS, V1_TWEETS, TEXTS, strict=True)
]
ARCHIVE_SCRIPT = "window.YTD.tweets.part0 = " + json.dumps(ARCHIVE_TWEETS, indent=2)
ARCHIVE_CSV = '"tweet_id","timestamp","source","text","expanded_urls"\n' + "".join(
    f'"{id_}","{time}","<a href=""x"">web</a>","{text}",""\n'
    for id_, time, text in zip(IDS, format_times("%Y-%m-%d %H:%M:%S +0000"), TEXTS, strict=True)
)
FLAT_JSON_LINES = format_json_lines(*make_tweets("%Y-%m-%dT%H:%M:%SZ", {}, {}, {}))


def make_event(n, operation="create", collection="app.bsky.feed.post"):
    record = {"createdAt": "2001-01-01T00:00:00Z", "text": TEXTS[n]}
    commit = {"operation": operation, "collection": collection, "rkey": IDS[n], "record": record}
    return {"did": "did:plc:a", "time_us": TIMES[n] * 10**6 + 7, "kind": "commit", "commit": commit}


def read_posts(directory):
    columns, skipped = read_table(directory, "posts")
    ids = [id_.removeprefix("did:plc:a/") for id_ in columns.get("id", [])]
    posts = zip(ids, columns.get("created_at", []), columns.get("text", []), strict=True)
    return sorted(posts), skipped


EXPECTED = list(zip(IDS, TIMES, TEXTS, strict=True))


@pytest.mark.parametrize(
    ("name", "content", "skipped_count"),
    [
        ("posts_jsonl", format_json_lines({"limit": {"track": 1}}, *V1_TWEETS, {"delete": {}}), 2),
        ("tweets_txt", format_json_lines(*V1_TWEETS).replace("\n", "\r\n\r\n"), 0),
        ("posts_json", json.dumps({"statuses": V1_TWEETS, "search_metadata": {}}, indent=2), 0),
        ("posts_json", format_json_lines(V1_TWEETS[:1], V1_TWEETS[1:]), 0),
        (
            "posts_jsonl",
            format_json_lines(
                *V2_TWEETS[:2],
                V2_TWEETS[2] | {"referenced_tweets": [RETWEET_REFERENCE | {"text": TEXTS[2]}]},
            ),
            0,
        ),
        (
            "posts_jsonl",
            format_json_lines({"data": V2_TWEETS[::-1]} | INCLUDES, {"meta": {"result_count": 0}}),
            1,
        ),
        (
            "posts_jsonl",
            format_json_lines(*({"data": tweet} | INCLUDES for tweet in V2_TWEETS), {"errors": []}),
            1,
        ),
        ("tweets_js", ARCHIVE_SCRIPT, 0),
        ("posts_js", "Grailbird.data.tweets_2017_07 = \n " + json.dumps(V1_TWEETS) + ";", 0),
        ("tweets_csv", ARCHIVE_CSV, 0),
        (
            "posts_jsonl",
            format_json_lines(
                *map(make_event, range(3)),
                make_event(0, "update"),
                make_event(1, collection="app.bsky.feed.like"),
                {"did": "did:plc:a", "time_us": 1, "kind": "identity"},
            ),
            3,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_iter_posts_reads_every_collector_format(tmp_path, name, content, skipped_count):
    actual, skipped = read_posts(write_files(tmp_path, **{name: content}))
    assert (actual, sum(skipped.values())) == (EXPECTED, skipped_count)


def test_open_dataset_selects_only_tweets_of_extracted_archive(tmp_path):
    archive = write_files(tmp_path / "posts" / "twitter-2024", **{"Your archive_html": "<p>"})
    messages = "window.YTD.direct_messages.part0 = " + json.dumps(V1_TWEETS)
    write_files(
        archive / "data",
        account_js="[]",
        tweets_js=ARCHIVE_SCRIPT,
        **{"direct-messages_js": messages},
    )
    write_files(archive / "data" / "tweets_media", a_jpg="")
    assert read_posts(tmp_path) == (EXPECTED, {})
    write_files(archive / "stream", a_json=FLAT_JSON_LINES)
    assert len(read_posts(tmp_path)[0]) == 6
    write_files(tmp_path / "posts", more_zip="")
    with pytest.raises(DataError, match=r"more\.zip.*extract it"):
        read_posts(tmp_path)


@given(
    st.sampled_from([("posts_jsonl", FLAT_JSON_LINES), ("posts_csv", ARCHIVE_CSV)]),
    st.booleans(),
    st.data(),
)
def test_iter_batches_skips_only_truncated_last_line(tmp_path_factory, file, is_compressed, data):
    name, content = file
    encoded = content.encode()
    last_line_start = encoded.rindex(b"\n", 0, -1) + 1
    truncated = encoded[: data.draw(st.integers(last_line_start + 1, len(encoded) - 2))]
    if is_compressed:
        compressor = zlib.compressobj(wbits=31)
        name = name.replace("_", ".") + "_gz"
        truncated = compressor.compress(truncated) + compressor.flush(zlib.Z_SYNC_FLUSH)
    actual, skipped = read_posts(write_files(tmp_path_factory.mktemp("posts"), **{name: truncated}))
    expected_skipped = {("cut-off line", content.count("\n")): 1}
    assert (actual, skipped) in [(EXPECTED[:2], expected_skipped), (EXPECTED, {})]


@pytest.mark.parametrize(
    ("time_format", "encoding"),
    [
        ("%a %b %d %H:%M:%S +0000 %Y", "utf-8"),
        ("%Y/%-m/%-d %-H:%M:%S", "utf-16"),
        ("epoch", "cp932"),
    ],
)
def test_iter_batches_skips_last_row_truncated_at_any_byte(tmp_path, time_format, encoding):
    times = TIMES if time_format == "epoch" else format_times(time_format)
    complete_prefix = f"text,created_at\n猫,{times[0]}\n".encode(encoding)
    content = f'text,created_at\n猫,{times[0]}\n"犬\n鳥, 魚",{times[2]}'.encode(encoding)
    for end in range(len(complete_prefix) + 1, len(content)):
        write_files(
            tmp_path, posts_csv=content[:end], dataset_yaml=f"posts: {{encoding: {encoding}}}"
        )
        columns, skipped = read_table(tmp_path, "posts")
        assert columns["created_at"] == TIMES[:1]
        assert [line > 2 for _, line in skipped] == [True]


def test_iter_batches_does_not_apply_csv_options_to_json_files(tmp_path):
    write_files(tmp_path, dataset_yaml="posts: {encoding: cp932, created_at: 日時, text: 本文}")
    write_files(
        tmp_path / "posts",
        a_csv=f"id,日時,本文\n{IDS[0]},{TIMES[0]},{TEXTS[0]}\n".encode("cp932"),
        b_jsonl=format_json_lines(V1_TWEETS[1]),
        c_jsonl=format_json_lines({"id": IDS[2], "date": TIMES[2], "rawContent": TEXTS[2]}),
    )
    assert read_posts(tmp_path) == (EXPECTED, {})


def test_iter_batches_keeps_complete_posts_of_truncated_list(tmp_path):
    actual, skipped = read_posts(write_files(tmp_path, tweets_js=ARCHIVE_SCRIPT[:-30]))
    assert (actual, [reason for reason, _ in skipped]) == (EXPECTED[:2], ["cut-off line"])


def test_iter_batches_reads_full_text_and_exact_id_from_tabular_tweets(tmp_path):
    rows = [
        {
            "id": 9e17,
            "id_str": id_,
            "extended_tweet": {"full_text": text},
            "text": "…",
            "created_at": time,
        }
        for id_, time, text in EXPECTED
    ]
    rows[0] |= {"extended_tweet": None, "text": TEXTS[0]}
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, write_files(tmp_path / "nested") / "posts.parquet")
    csv.write_csv(table.flatten(), write_files(tmp_path / "flat") / "posts.csv")
    assert read_posts(tmp_path / "nested") == read_posts(tmp_path / "flat") == (EXPECTED, {})


def test_iter_batches_skips_line_damaged_by_collector_restart(tmp_path):
    first, *others = FLAT_JSON_LINES.encode().splitlines(keepends=True)
    partial_line = first[: first.index("猫".encode()) + 1]
    content = gzip.compress(first + partial_line + b"\n") + gzip.compress(
        b"".join(others) + b"\0" * 50
    )
    actual = read_posts(write_files(tmp_path, **{"posts.jsonl_gz": content}))
    assert actual == (EXPECTED, {("damaged line", 2): 1})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (str(V1_TWEETS[0]), "line 1 is not JSON"),
        ('{"text": \n' * 200, "line 101 is not JSON"),
        (format_json_lines({"data": [{"id": "1", "text": "a"}]}), "no column 'created_at'"),
        (FLAT_JSON_LINES.encode("cp932"), "is not utf-8"),
    ],
    ids=range(4),
)
def test_iter_batches_rejects_invalid_posts_file(tmp_path, content, message):
    with pytest.raises(DataError, match=message):
        read_posts(write_files(tmp_path, posts_jsonl=content))


def test_iter_batches_keeps_text_around_invalid_characters(tmp_path):
    texts = ["猫と\0犬", "猫と\ud83d犬", "猫と😀犬", "ﾈｺと犬", "", None]
    rows = "".join(json.dumps({"created_at": TIMES[0], "text": text}) + "\n" for text in texts)
    columns, _ = read_table(
        write_files(tmp_path, posts_jsonl=rows.replace("\\u0000", "\0")), "posts"
    )
    assert tokenize_texts(columns["text"], "ja").to_pylist() == [
        *[["猫", "犬"]] * 3,
        ["ネコ", "犬"],
        [],
        [],
    ]


@pytest.mark.skipif(
    not EXPORTS_DIRECTORY.is_dir(), reason="needs the sample exports beside the checkout"
)
def test_iter_batches_reads_same_posts_from_sample_exports(tmp_path):
    actual = []
    for path in sorted(EXPORTS_DIRECTORY.iterdir()):
        shutil.copy(path, write_files(tmp_path / path.stem / "posts"))
        if path.suffix == ".csv":
            config = "posts: {encoding: cp932, created_at: 投稿日時, text: 本文}"
            write_files(tmp_path / path.stem, dataset_yaml=f"timezone: Asia/Tokyo\n{config}")
        columns, _ = read_table(tmp_path / path.stem, "posts")
        words = map(tuple, tokenize_texts(columns["text"], "ja").to_pylist())
        actual.append(sorted(set(zip(columns["created_at"], words, strict=True))))
    assert [time - 1_505_610_000 for time, _ in actual[0]] == [300, 1200, 4200, 6300]
    assert actual == [actual[0]] * len(actual)
