import json
import sys

import numpy as np
import pytest

from backdrop.runtime import LocalExecutor
from backdrop.tasks.purchases.live.feed import RowUploadPlan, ServedRun
from backdrop.tasks.purchases.settings import load_task_space
from recsys.data.times import DAY, HOUR
from recsys.errors import ConfigError, DataError
from recsys.text.encoders import TextSettings, normalize_rows
from tests.support.factories import write_files
from tests.support.fake_encoder import FakeLibrary
from tests.support.item_vectors import (
    DATASET_YAML,
    ITEMS_CSV,
    START_TIME,
    build_task,
    export_baseline,
    get_item_vectors,
    open_data,
    write_shop,
)
from tests.support.updater_harness import UpdaterHarness

POSTS_CSV = "created_at,text\n" + "".join(
    f"{START_TIME + index * 6 * HOUR},{['umbrella', 'kettle', 'red hat', 'shoes'][index % 4]}\n"
    for index in range(36)
)
STREAM_OVERRIDES = "variants=[base]", "vocab.min_count=1"
EMBEDDING_YAML = DATASET_YAML + "items: {embedding: vector}"
EMBEDDINGS = np.random.default_rng(0).standard_normal((6, 12)).round(3).tolist()


@pytest.fixture
def library(monkeypatch, tmp_path):
    monkeypatch.setenv("BACKDROP_STORE", str(tmp_path / "store"))
    return FakeLibrary(monkeypatch, tmp_path / "model")


@pytest.fixture
def overrides(library):
    return f"text.encoder={library.directory}", "vectors.size=8"


def write_embedding_shop(directory, embeddings=EMBEDDINGS[:5], **files):
    lines = (ITEMS_CSV + "new,bag\n").splitlines()
    cells = ["vector", *(f'"{embedding}"' for embedding in embeddings)]
    items_csv = "".join(f"{line},{cell}\n" for line, cell in zip(lines, cells, strict=False))
    return write_shop(directory, dataset_yaml=EMBEDDING_YAML, items_csv=items_csv, **files)


def serve_task(task, directory):
    bundle = export_baseline(task, directory / "bundle")
    return UpdaterHarness(bundle, directory / "state", replay=False)


def get_served_vectors(harness):
    return get_item_vectors(harness.advance_to(harness.now + DAY).bundle)


def assert_same_vectors(actual, expected):
    assert actual.keys() == expected.keys()
    np.testing.assert_allclose(list(actual.values()), list(expected.values()), atol=1e-5)


def find_nearest_item(task, word):
    (word_vector,) = task.stream.get_word_vectors(np.array([word], object))
    return task.shop.items.ids[(normalize_rows(task.features.items[:4]) @ word_vector).argmax()]


@pytest.mark.parametrize(
    ("value", "expected"),
    [("models/a", "{}/models/a"), ("./b", "{}/b"), ("models/b", "models/b"), ("ppmi", "ppmi")],
)
def test_load_task_space_resolves_only_encoder_directory(tmp_path, monkeypatch, value, expected):
    for name in ("models/a", "ppmi"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path)

    settings = load_task_space("quick", [f"text.encoder={value}"]).settings

    assert settings[TextSettings].encoder == expected.format(tmp_path)


def test_sweep_reports_missing_extra_before_reading_data(tmp_path, monkeypatch, expect_input_error):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    dataset = write_shop(tmp_path, interactions_csv="unreadable")

    assert "encoder extra" in expect_input_error("sweep", "text.encoder=a/b", "--data", dataset)


def test_open_data_rejects_encoder_without_effect(tmp_path, overrides):
    textless_shop = write_shop(tmp_path / "textless", items_csv="item_id\na\nb\nc\nd\ne\n")

    with pytest.raises(ConfigError, match="no item of the training period has a text"):
        open_data(textless_shop, *overrides)
    with pytest.raises(ConfigError, match="the items have an embedding column"):
        open_data(write_embedding_shop(tmp_path / "embedded"), *overrides)
    with pytest.raises(ConfigError, match=r"vectors\.file both give word vectors"):
        open_data(textless_shop, *overrides, "vectors.file=a.vec")


def test_encoder_changes_fingerprints_and_dry_run(tmp_path, library, overrides):
    shop = write_shop(tmp_path / "shop")
    data = open_data(shop, *overrides)
    assert ("Encode texts", "5 to run") in data.get_dry_run_status().stages
    summary = data.summarize_dataset(LocalExecutor())
    assert ("Encode texts", "5 cached") in data.get_dry_run_status().stages
    assert "may have seen text from the test period" in " ".join(summary.warnings)

    write_files(library.directory, model_safetensors="retuned")

    assert open_data(shop, *overrides).compute_fingerprints() != data.compute_fingerprints()
    assert "encoder" not in open_data(shop).compute_fingerprints()


def test_encoder_projection_ignores_test_items(tmp_path, library, overrides):
    before = get_item_vectors(build_task(write_shop(tmp_path / "before"), *overrides))
    library.encoded_texts.clear()
    changed_shop = write_shop(tmp_path / "after", items_csv=ITEMS_CSV.replace("teapot", "quiz"))

    after = get_item_vectors(build_task(changed_shop, *overrides))

    assert library.encoded_texts == ["quiz"]
    assert not np.allclose(before.pop("e"), after.pop("e"))
    assert_same_vectors(after, before)


def test_encoder_puts_words_and_items_in_one_space(tmp_path, overrides):
    shop = write_shop(tmp_path / "shop", posts_csv=POSTS_CSV)

    task = build_task(shop, *overrides, *STREAM_OVERRIDES)

    assert task.features.items.shape == (5, 8)
    assert [find_nearest_item(task, word) for word in ("umbrella", "kettle")] == ["b", "c"]


def test_updater_encodes_only_new_texts_as_sweep_does(tmp_path, library, overrides):
    harness = serve_task(build_task(write_shop(tmp_path / "shop"), *overrides), tmp_path)
    library.encoded_texts.clear()

    get_served_vectors(harness)
    harness.send_rows(
        "items", [{"item_id": "f", "text": "Rain COAT"}, {"item_id": "g", "text": "!"}]
    )
    get_served_vectors(harness)
    harness.send_rows("items", [{"item_id": "e", "text": "mug"}])
    served_vectors = get_served_vectors(harness)

    assert library.encoded_texts == ["rain coat", "mug"]
    items_csv = ITEMS_CSV.replace("teapot", "mug") + "f,Rain COAT\ng,!\n"
    task = build_task(write_shop(tmp_path / "later", items_csv=items_csv), *overrides)
    assert_same_vectors(served_vectors, get_item_vectors(task))
    assert served_vectors["f"].any()
    assert not served_vectors["g"].any()


def test_updater_rejects_changed_encoder(tmp_path, library, overrides):
    task = build_task(write_shop(tmp_path / "shop"), *overrides)
    write_files(library.directory, model_safetensors="retuned")

    with pytest.raises(ConfigError, match="is not the text encoder that the run uses"):
        serve_task(task, tmp_path)


def test_embeddings_give_vectors_fitted_on_training_items(tmp_path):
    before = build_task(write_embedding_shop(tmp_path / "before"))
    after = build_task(write_embedding_shop(tmp_path / "after", [*EMBEDDINGS[:4], [0] * 12]))

    assert before.features.items.shape == (5, 12)
    assert before.features.items[4].any()
    assert not after.features.items[4].any()
    np.testing.assert_array_equal(after.features.items[:4], before.features.items[:4])
    assert "embeddings come with the dataset" in " ".join(before.describe_dataset().cautions)


def test_embeddings_are_rotated_into_word_space(tmp_path):
    shop = write_embedding_shop(tmp_path, posts_csv=POSTS_CSV)

    task = build_task(shop, "vectors.size=16", *STREAM_OVERRIDES)

    words = "hat", "umbrella", "kettle", "shoes"
    assert [find_nearest_item(task, word) for word in words] == list("abcd")


def test_updater_reads_embeddings_as_sweep_does(tmp_path):
    harness = serve_task(build_task(write_embedding_shop(tmp_path / "shop")), tmp_path)
    later_shop = write_embedding_shop(tmp_path / "later", EMBEDDINGS)
    row = {"item_id": "new", "text": "bag"}

    with pytest.raises(DataError, match="item_id 'new' has no embedding"):
        harness.send_rows("items", [row])
    with pytest.raises(DataError, match="has 2 values, but the run's items have 12"):
        harness.send_rows("items", [row | {"embedding": [1, 2]}])
    assert harness.send_rows("items", [row | {"embedding": EMBEDDINGS[5]}]) == 1

    assert_same_vectors(get_served_vectors(harness), get_item_vectors(build_task(later_shop)))
    unconfigured_path = tmp_path / "items.json"
    unconfigured_path.write_text(json.dumps([row | {"embedding": EMBEDDINGS[5]}]))
    run = ServedRun("UTC", item_attributes=harness.updater.item_attributes)
    for path in (later_shop / "items.csv", unconfigured_path):
        ((_, body),) = RowUploadPlan.from_paths([path], run, {}, None).iter_requests()
        assert harness.send_rows("items", json.loads(body)[-1:]) == 0


def test_updater_counts_items_logged_without_embedding(tmp_path):
    harness = serve_task(build_task(write_shop(tmp_path / "shop")), tmp_path)
    harness.send_rows("items", [{"item_id": "new", "text": "bag"}])
    task = build_task(write_embedding_shop(tmp_path / "embedded"))

    swapped = UpdaterHarness(export_baseline(task, tmp_path / "new"), tmp_path / "state", False)

    assert not get_served_vectors(swapped)["new"].any()
    assert swapped.updater.dropped_counts == {"embeddings that are missing or of another width": 1}
