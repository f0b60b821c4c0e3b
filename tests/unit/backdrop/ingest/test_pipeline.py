"""All ingest stages on `LocalExecutor`, compared with reference implementations."""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from backdrop.ingest.snapshots import SnapshotSeries
from backdrop.runtime import LocalExecutor
from backdrop.storage.maintenance import list_store_files
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from recsys.data.times import HOUR, format_time
from recsys.signals.boew import Boew
from tests.support import reference
from tests.support.cli_runner import invoke_command
from tests.support.factories import write_files

FIRST_HOUR = 420_000
WORDS = [f"w{n}" for n in range(12)]
OVERRIDES = ("vocab.size=8", "boew.fp=3", "boew.bp=5", "graph.phi=0.1", "graph.window=30")


class PreparedDataset(NamedTuple):
    directory: Path
    posts: list[tuple[int, set[str]]]  # the hour and words of each valid post
    stdout: str


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """Unsorted posts in two formats, with duplicates and invalid rows, after `prepare`."""
    rng = np.random.default_rng(0)
    hours = FIRST_HOUR + rng.choice([hour for hour in range(100) if not 40 <= hour < 50], 1500)
    posts = [(int(hour), set(rng.choice(WORDS, rng.integers(4)).tolist())) for hour in hours]
    rows = [
        {"id": n, "created_at": format_time(hour * HOUR + n, "UTC"), "text": " ".join([*words] * 2)}
        for n, (hour, words) in enumerate(posts)
    ]
    directory = write_files(tmp_path_factory.mktemp("posts"), dataset_yaml="language: en")
    csv_lines = [",".join(map(str, row.values())) for row in rows[:900]]
    write_files(
        directory / "posts",
        a_csv="\n".join(["id,created_at,text", *csv_lines, "9999,,undated"]),
        b_jsonl="\n".join(json.dumps({"data": [row]}) for row in rows[800:]) + '\n{"data": [{"i',
        c_jsonl='{"meta": {"result_count": 0}}',
        d_csv=f"id,created_at,text\n,1970-01-01T00:00Z,w1\n,2099-01-01T00:00Z,w1\n"
        f"7,{rows[7]['created_at']},{'!' * 200_000}",
    )
    command = invoke_command("prepare", "--data", directory, "executor=local", *OVERRIDES)
    return PreparedDataset(directory, posts, command.stdout)


def open_task_data(directory, overrides=OVERRIDES):
    return PurchaseData.open(directory, load_task_space("quick", overrides).settings)


def compute_dictionary(posts):
    totals = Counter(word for _, words in posts for word in words)
    return sorted(totals, key=lambda word: (-totals[word], word))[:8]


def count_hourly_posts(posts):
    return {word: Counter(hour for hour, words in posts if word in words) for word in WORDS}


def test_prepare_json_counts_kept_and_dropped_posts(prepared):
    command = invoke_command("prepare", "--data", prepared.directory, "--json", *OVERRIDES)

    tables = json.loads(command.stdout)["tables"]
    assert list(tables) == ["posts"]
    assert tables["posts"]["kept"] == len(prepared.posts)
    assert tables["posts"]["left_out"] == {
        "no created_at": 1,
        "stray date": 2,
        "cut-off line": 1,
        "id of another post": 1,
        "repeated id": 100,
        "not a post": 1,
    }


def test_prepare_prints_counts_and_warnings(prepared):
    output = " ".join(prepared.stdout.split())

    empty_post_count = sum(not words for _, words in prepared.posts)
    assert "1 (no created_at)" in output
    assert "a.csv and 3 more 1,500" in output
    assert f"{prepared.directory}/posts/b.jsonl: line 701 is left out" in output
    assert "Posts cut to their first 10,000 characters: 1." in output
    assert "10 of those 100 hours are silent" in output
    assert f"Posts with no word: {empty_post_count} " in output


@pytest.mark.parametrize("hour", [FIRST_HOUR + 20, FIRST_HOUR + 51])
def test_trends_matches_reference_without_starting_ray(prepared, hour):
    # The executor is Ray's, and a unit test fails if it starts.
    time = format_time(hour * HOUR + 1799, "Asia/Tokyo")
    options = "--data", prepared.directory, "--at", time, "--json"

    trends = json.loads(invoke_command("trends", *options, *OVERRIDES).stdout)

    counts = count_hourly_posts(prepared.posts)
    expected_words = {word for word in WORDS if reference.is_emerging(counts[word], hour, 3, 5)}
    assert expected_words
    assert set(trends["emerging"]) == expected_words

    dictionary = set(compute_dictionary(prepared.posts))
    window = [words & dictionary for start, words in prepared.posts if hour - 30 <= start < hour]
    expected_edges = {pair: mi for pair, mi in reference.compute_pmi(window, 2).items() if mi > 0.1}
    actual_edges = {tuple(sorted(pair)): mi for *pair, mi in trends["edges"]}
    assert expected_edges
    assert actual_edges == pytest.approx(expected_edges)


def test_run_ingest_writes_nothing_after_prepare(prepared):
    task_data = open_task_data(prepared.directory)
    expected_files = set(list_store_files(task_data.store))

    task_data.run_ingest(LocalExecutor())

    assert set(list_store_files(task_data.store)) == expected_files


def test_snapshot_series_matches_reference(prepared):
    task_data = open_task_data(prepared.directory)
    stream = task_data.run_ingest(LocalExecutor())
    hours = [FIRST_HOUR + 2, FIRST_HOUR + 45, FIRST_HOUR + 70]
    signal = task_data.settings.build_component(Boew)

    snapshots = SnapshotSeries(stream, None, "boew", signal, 0, [hours]).load_snapshots()

    dictionary = compute_dictionary(prepared.posts)
    counts = count_hourly_posts(prepared.posts)
    assert stream.dictionary.to_pylist() == dictionary
    for last_hour, keys in zip(hours, snapshots, strict=True):
        rows = np.repeat(keys.rows, np.exp(keys.log_repeats).round().astype(int), axis=0)
        window = range(last_hour - 23, last_hour + 1)
        assert sorted(rows.tolist()) == sorted(
            [reference.is_emerging(counts[word], hour, 3, 5) for hour in window]
            for word in dictionary
        )


def test_stored_stream_loads_word_vectors_from_file(prepared, tmp_path):
    (tmp_path / "my.vec").write_text("4 2\nOther 0 2\nunused 1 1\nW3 3 4\nw3 1 0\n")
    overrides = "vocab.size=12", f"vectors.file={tmp_path / 'my.vec'}", "vectors.words=1"
    stream = open_task_data(prepared.directory, overrides).build_stream(LocalExecutor())

    words, vectors = stream.load_vocabulary_vectors()

    actual = dict(zip(words.to_pylist(), vectors.tolist(), strict=True))
    assert actual.pop("w3") == pytest.approx([0.6, 0.8])
    assert actual == {word: [0, 0] for word in WORDS if word != "w3"} | {"other": [0, 1]}


def test_prepare_reports_invalid_row_beyond_file_head_without_traceback(tmp_path):
    lines = ["created_at,text", *["2017-06-01 10:00,猫"] * 500, "yesterday,犬"]
    write_files(tmp_path, posts_csv="\n".join(lines))

    command = invoke_command("prepare", "--data", tmp_path, "executor=local", status=2)

    assert "posts.csv, created_at: can't read 'yesterday'" in command.stderr.splitlines()[-1]
    assert "Traceback" not in command.stderr
