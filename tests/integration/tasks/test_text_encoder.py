"""A real sentence-transformers model, from the sweep to a new item on the server."""

import numpy as np
import pytest

from backdrop.runs.run_directory import RunDirectory
from backdrop.tasks.purchases.serving_state import ServingStateReader
from recsys.data.times import DAY
from recsys.text.encoders import normalize_rows
from recsys.text.sentence_encoder import SentenceEncoder
from tests.support.cli_runner import run_command
from tests.support.item_vectors import get_item_vectors, write_shop
from tests.support.updater_harness import UpdaterHarness

MODEL_NAME = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
OVERRIDES = ("variants=[base]", "baselines=[]", "trials=1", "seeds=1", "train.epochs=1")


@pytest.fixture
def encoder(monkeypatch):
    """The downloaded model. No other step of the tests leaves loopback."""
    from huggingface_hub import constants  # late, since it reads XDG_CACHE_HOME on import

    monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
    return SentenceEncoder.from_setting(MODEL_NAME)


def test_pretrained_encoder_gives_new_items_vectors_of_sweep(encoder, tmp_path):
    run = RunDirectory(tmp_path / "run")
    options = "--data", write_shop(tmp_path / "shop"), "--out", tmp_path / "run"
    # The command is behind the fence, so a pinned and cached model must need no network.
    setting = f"text.encoder={MODEL_NAME}@{encoder.revision}"
    run_command("sweep", setting, *OVERRIDES, "executor=local", *options)

    assert "may have seen text from the test period" in run.report_path.read_text()
    bundle = run.get_bundle_path("base")
    assert vars(ServingStateReader(bundle).metadata.encoder) == vars(encoder)
    harness = UpdaterHarness(bundle, tmp_path / "state", replay=False)
    texts = {"upper case": "TEAPOT", "shoes in Japanese": "ランニングシューズ"}
    harness.send_rows("items", [{"item_id": key, "text": text} for key, text in texts.items()])
    vectors = get_item_vectors(harness.advance_to(harness.now + DAY).bundle)

    np.testing.assert_allclose(vectors["upper case"], vectors["e"], atol=1e-4)
    run_vectors = normalize_rows(np.array([vectors[item_id] for item_id in "abcde"]))
    assert "abcde"[(run_vectors @ vectors["shoes in Japanese"]).argmax()] == "d"
