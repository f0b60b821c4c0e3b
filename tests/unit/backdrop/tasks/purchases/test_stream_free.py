import json

import numpy as np
import pytest

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.recommendation import Query
from backdrop.protocols.task import TrainingSpec
from backdrop.protocols.task_definition import DataRequest
from backdrop.runtime import LocalExecutor
from backdrop.tasks.purchases import data as purchase_data
from backdrop.tasks.purchases.definition import PURCHASES_TASK
from backdrop.tasks.purchases.live.feed import RowUploadPlan, ServedRun
from backdrop.tasks.registry import open_task_data
from recsys.data.times import DAY, HOUR
from recsys.errors import ConfigError, DataError
from recsys.evaluation.candidates import build_sampled_candidates
from tests.support.cli_runner import invoke_command
from tests.support.factories import copy_without_posts, write_files
from tests.support.updater_harness import TIMEZONE, UpdaterHarness, assert_same_scores

START_TIME = 17_400 * DAY  # 2017-08-22
DATASET_YAML = "segments: [0]\nsplit: {validation_from: 2017-08-26, test_from: 2017-08-28}\n"
ITEMS_CSV = "item_id,text\na,red hats\nb,red caps\nc,future gadget\n"
# One purchase a day: four in training, two in validation and two in test.
INTERACTIONS_CSV = "user_id,item_id,timestamp\n" + "".join(
    f"u,{item},{START_TIME + day * DAY + 12 * HOUR}\n" for day, item in enumerate("aabbaacb")
)
QUICK_CONTROLS = ["base", "mlp:shop+realtime+affinity", "lightgbm:shop+realtime+affinity"]
POSTS_CSV = f"created_at,text\n{START_TIME},red\n"


def write_dataset(directory, **files):
    """Write a shop with no posts. A file whose content is None is omitted."""
    files = {
        "dataset_yaml": DATASET_YAML,
        "items_csv": ITEMS_CSV,
        "interactions_csv": INTERACTIONS_CSV,
    } | files
    return write_files(directory, **{name: text for name, text in files.items() if text})


def open_data(directory, *overrides, space=None):
    return open_task_data(DataRequest(space, overrides, directory, CallbackList()))[1]


def build_task(directory, *overrides):
    return open_data(directory, *overrides).build_task(LocalExecutor())


def list_models(data):
    return [variant.name for variant in data.list_variants() if variant.role == "model"]


@pytest.mark.parametrize(
    ("space", "expected_names"),
    [("quick", QUICK_CONTROLS), ("paper", ["base"])],
)
def test_open_data_reduces_shipped_space_to_controls(tmp_path, space, expected_names):
    assert list_models(open_data(write_dataset(tmp_path), space=space)) == expected_names


def test_open_data_keeps_ensemble_of_controls(tmp_path):
    settings = open_data(write_dataset(tmp_path)).settings

    assert settings.to_flat_dict()["variants"] == [*QUICK_CONTROLS, "ensemble"]


def test_open_data_rejects_ablation_of_removed_signal(tmp_path):
    with pytest.raises(ConfigError, match="unknown feature group 'boew'"):
        open_data(write_dataset(tmp_path), "ablate=boew")


def test_open_data_reduces_space_if_items_have_no_text(tmp_path):
    directory = write_dataset(tmp_path, posts_csv=POSTS_CSV, items_csv="item_id\na\nb\nc\n")

    assert list_models(open_data(directory)) == QUICK_CONTROLS
    with pytest.raises(ConfigError, match="no item has a text"):
        open_data(directory, "variants=[buzz]")


def test_open_data_rejects_only_explicit_stream_variant(tmp_path):
    directory = write_dataset(tmp_path / "shop")
    write_files(tmp_path, named_yaml="variants: [shop+buzz]", inherited_yaml="trials: 1")
    expected_message = r"shop\+buzz reads the stream, but .* no posts table.*variants=\[shop\]"

    with pytest.raises(ConfigError, match=expected_message):
        open_data(directory, "variants=[shop+buzz]")
    with pytest.raises(ConfigError, match=expected_message):
        open_data(directory, space=str(tmp_path / "named.yaml"))
    data = open_data(directory, space=str(tmp_path / "inherited.yaml"))
    assert list_models(data) == QUICK_CONTROLS


@pytest.mark.parametrize(
    ("texts", "config", "expected_language"),
    [
        pytest.param(("hat", "cap", "未来"), "", "en", id="only a test item is Japanese"),
        pytest.param(("Nike Air", "赤い傘", "cap"), "", "ja", id="mixed"),
        pytest.param(("hat", "cap", "bag"), "language: ja", "ja", id="configured"),
    ],
)
def test_open_data_detects_language(tmp_path, texts, config, expected_language):
    items_csv = "item_id,text\na,{}\nb,{}\nc,{}\n".format(*texts)
    directory = write_dataset(tmp_path, items_csv=items_csv, dataset_yaml=DATASET_YAML + config)

    assert open_data(directory).dataset.language == expected_language


def test_run_ingest_rejects_japanese_items_under_english(tmp_path):
    items_csv = "item_id,text\na,傘\nb,靴\nc,\n"
    write_dataset(tmp_path, items_csv=items_csv, dataset_yaml=DATASET_YAML + "language: en")

    with pytest.raises(DataError, match=r"100% of the items' texts.*`language: ja`"):
        build_task(tmp_path)


def test_build_task_fits_word_vectors_on_training_items_only(tmp_path):
    task = build_task(write_dataset(tmp_path))

    words, _ = task.stream.load_vocabulary_vectors()
    assert words.to_pylist() == ["caps", "hats", "red"]
    hats, caps, future_gadget = task.features.items
    assert not np.allclose(hats, caps)
    assert not future_gadget.any()
    summary = task.describe_dataset()
    assert (summary.stream, summary.placebo) == (False, None)


def test_build_task_reads_vectors_file(tmp_path):
    write_files(tmp_path, vectors_vec="hats 1 0\ncaps 0 1\ngadget 1 0\n")

    task = build_task(write_dataset(tmp_path / "shop"), f"vectors.file={tmp_path}/vectors.vec")

    assert task.features.items.tolist() == [[1, -1], [-1, 1], [1, -1]]


@pytest.mark.parametrize(
    ("items_csv", "expected_warning"),
    [
        pytest.param("item_id,price\na,1\nb,2\nc,3\n", "No item has a text", id="no column"),
        pytest.param("item_id,text\na,\nb,\nc,\n", "No item has a text", id="all empty"),
        pytest.param("item_id,text\na,hat\nb,\nc,\n", "such as b: 2", id="one word"),
        pytest.param("item_id,text\na,\nb,\nc,hat\n", "such as a: 2", id="no training word"),
    ],
)
def test_build_task_accepts_missing_texts(tmp_path, items_csv, expected_warning):
    task = build_task(write_dataset(tmp_path, items_csv=items_csv), "vectors.size=4")

    assert task.features.items.tolist() == [[0] * 4] * 3
    assert expected_warning in " ".join(task.describe_dataset().cautions)


def test_inferred_items_are_candidates_only_after_first_purchase(tmp_path):
    task = build_task(write_dataset(tmp_path, items_csv=None))

    shop = task.shop
    candidate_ids = ["".join(shop.items.ids[shop.get_segment_candidates(day)]) for day in range(8)]
    assert candidate_ids == ["", "a", "a", "ab", "ab", "ab", "ab", "abc"]
    assert len(shop.purchases) == 8
    (batch,) = build_sampled_candidates(shop, "test", seed=0)
    assert shop.items.ids[batch.purchases.item].tolist() == ["b"]
    summary = task.describe_dataset()
    assert summary.cases == {"train": 2, "validation": 2, "test": 1}
    assert "1 of 2 test purchases" in " ".join(summary.cautions)


def test_prepare_and_dry_run_need_no_ray(tmp_path):
    options = "--data", write_dataset(tmp_path / "shop"), f"store={tmp_path / 'store'}"

    def get_shard_status():
        stdout = invoke_command("sweep", "--dry-run", *options, "--out", tmp_path / "run").stdout
        assert "Tokenize" not in stdout
        return next(line for line in stdout.splitlines() if "snapshots" in line)

    assert "to run" in get_shard_status()
    summary = json.loads(invoke_command("prepare", *options, "--json").stdout)
    assert list(summary["tables"]) == ["interactions", "items", "users"]
    assert "cached" in get_shard_status()


def test_run_ingest_sends_jobs_to_executor_after_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(purchase_data, "IN_PROCESS_TIMEOUT_SECONDS", 0)
    data = open_data(write_dataset(tmp_path / "shop"), f"store={tmp_path / 'store'}")

    stream = data.run_ingest(LocalExecutor())

    assert data.list_shard_jobs(stream) == []


def test_trends_rejects_dataset_without_posts(tmp_path, expect_input_error):
    stderr = expect_input_error("trends", "--data", write_dataset(tmp_path), "--at", "2017-08-25")

    assert "trends needs posts" in stderr


def test_feed_skips_posts_and_omits_absent_text(tmp_path):
    directory = write_dataset(tmp_path, posts_csv=POSTS_CSV, items_csv="item_id\na\n")
    run = ServedRun(TIMEZONE, has_posts=False)

    plan = RowUploadPlan.from_paths([directory], run, {}, None)

    assert plan.tables.keys() == {"interactions", "items"}
    assert "text" not in plan.tables["items"].column_names
    assert [table for table, _ in plan.dropped_counts] == ["posts"]
    with pytest.raises(DataError, match="takes no posts"):
        RowUploadPlan.from_paths([directory / "posts.csv"], run, {}, None)


@pytest.fixture(scope="module")
def inferred_dataset(tiny_dataset, tmp_path_factory):
    return copy_without_posts(tiny_dataset, tmp_path_factory.mktemp("data") / "shop", "items.csv")


@pytest.fixture(scope="module")
def inferred_bundle(inferred_dataset, tmp_path_factory):
    """The bundle of `shop` after one epoch."""
    data = open_data(inferred_dataset, "vectors.size=4")
    task = data.build_task(LocalExecutor())
    spec = TrainingSpec("shop", data.settings, seed=0)
    directory = tmp_path_factory.mktemp("bundle")
    task.export_bundle(spec, next(task.fit(spec)).weights, directory)
    return directory


def test_replay_of_inferred_items_gives_offline_scores(inferred_dataset, inferred_bundle, tmp_path):
    offline_model = PURCHASES_TASK.load_recommender(inferred_bundle, ())
    timeline = offline_model.bundle.shop.timeline
    harness = UpdaterHarness(inferred_bundle, tmp_path)

    harness.feed_dataset(inferred_dataset)

    for segment in (timeline.test, timeline.test + 5, len(timeline) - 1):
        timestamp = timeline.get_segment_start(segment)
        assert_same_scores(harness.advance_to(timestamp), offline_model, timestamp)
    assert harness.updater.dropped_counts == {}


def test_updater_lists_purchased_item_until_withdrawn(inferred_bundle, tmp_path):
    harness = UpdaterHarness(inferred_bundle, tmp_path, replay=False)
    now = harness.now + 1

    def is_listed(timestamp):
        items = harness.advance_to(timestamp).recommend(Query("u", 1000), timestamp).items
        return "new" in [item.item_id for item in items]

    harness.send_rows("interactions", [{"user_id": "u", "item_id": "new", "timestamp": now}])
    assert not is_listed(now + 1)
    assert is_listed(now + DAY)
    assert harness.version.list_purchased_items("u", now + DAY) == ["new"]
    harness.send_rows("items", [{"item_id": "new", "available_until": now + DAY}])
    assert not is_listed(now + DAY + 1)
