"""Rebuilding a corpus after posts are appended or store entries are corrupted."""

import json
from pathlib import Path

import pytest

from backdrop.ingest.corpus import SOURCE_STAGES
from backdrop.runtime import LocalExecutor
from backdrop.storage.maintenance import list_store_files, retry_on_corruption
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.settings import load_task_space
from recsys.data.times import DAY, HOUR, format_time
from tests.support.factories import write_files

FIRST_DAY = 17_500


def format_daily_posts(day):
    lines = []
    for hour in range(24):
        created_at = format_time((FIRST_DAY + day) * DAY + hour * HOUR, "UTC")
        lines.append(json.dumps({"created_at": created_at, "text": f"rain w{hour % 5} day{day}"}))
    return "\n".join(lines) + "\n"


@pytest.fixture
def dataset(tmp_path):
    posts = "".join(map(format_daily_posts, range(3)))
    return write_files(tmp_path / "data", dataset_yaml="language: en", posts_jsonl=posts)


def run_ingest(dataset, store_name="store"):
    """Return the store's files, and the corpus's posts and counts."""
    settings = load_task_space("quick", [f"store={dataset.with_name(store_name)}"]).settings
    task_data = PurchaseData.open(dataset, settings)

    def read_corpus():
        corpus = task_data.run_ingest(LocalExecutor()).corpus
        posts = corpus.read_posts(*corpus.hour_range)
        counts = corpus.read_word_counts(*corpus.hour_range)
        return posts.to_pylist(), counts.to_pylist()

    contents = retry_on_corruption(task_data.store, SOURCE_STAGES, read_corpus)
    return set(list_store_files(task_data.store)), contents


def test_build_corpus_processes_only_appended_day(dataset):
    old_files, _ = run_ingest(dataset)
    with (dataset / "posts.jsonl").open("a") as file:
        file.write(format_daily_posts(3))

    files, contents = run_ingest(dataset)

    assert files > old_files, "an entry was rewritten"
    new_stages = [file.stage for file in files - old_files]
    assert [new_stages.count(stage) for stage in ("tokens", "posts", "counts")] == [1, 1, 1]
    _, expected_contents = run_ingest(dataset, "empty_store")
    assert contents == expected_contents


def test_build_corpus_recovers_from_corruption_of_every_entry(dataset):
    store_files, expected_contents = run_ingest(dataset)
    for store_file in store_files:
        with Path(store_file.path.path).open("r+b") as file:
            file.seek(store_file.size_bytes // 2)
            file.write(b"bad")

    _, contents = run_ingest(dataset)

    assert contents == expected_contents
