from dataclasses import dataclass, field

import numpy as np
import pytest

from backdrop.ingest import text_embeddings
from backdrop.ingest.text_embeddings import CachedTextEncoder
from backdrop.runtime import LocalExecutor
from backdrop.storage import ArtifactStore
from backdrop.storage.maintenance import list_store_files, retry_on_corruption
from tests.support.fake_encoder import embed_texts

TEXTS = ["umbrella", "hat", "傘", "red hat", "cap"]


@dataclass
class RecordingEncoder:
    fingerprint: str = "a"
    encoded_texts: list = field(default_factory=list)

    def encode_texts(self, texts):
        self.encoded_texts += texts
        return embed_texts(texts)


@pytest.fixture
def store(tmp_path, monkeypatch):
    """A store with the embeddings of `TEXTS`, in three batches."""
    monkeypatch.setattr(text_embeddings, "TEXTS_PER_BATCH", 2)
    store = ArtifactStore(str(tmp_path))
    CachedTextEncoder(RecordingEncoder(), store).run_stage(LocalExecutor(), TEXTS)
    return store


def test_encode_texts_encodes_only_new_texts(store):
    encoder = RecordingEncoder()
    texts = ["cap", "bag", *TEXTS, "bag"]

    embeddings = CachedTextEncoder(encoder, store).encode_texts(texts)

    np.testing.assert_array_equal(embeddings, embed_texts(texts))
    assert encoder.encoded_texts == ["bag"]


def test_find_missing_texts_ignores_other_models(store):
    assert CachedTextEncoder(RecordingEncoder("b"), store).find_missing_texts(TEXTS) == TEXTS


@pytest.mark.parametrize("stage_prefix", ["embeddings", "texts-"])
@pytest.mark.parametrize("damage", ["unlink", "truncate"])
def test_encode_texts_rebuilds_damaged_entry(store, tmp_path, stage_prefix, damage):
    key = next(file.key for file in list_store_files(store) if file.stage.startswith(stage_prefix))
    if damage == "unlink":
        store.remove_entry(key)
    else:
        (tmp_path / f"{key}.arrow").write_bytes(b"damaged")
    encoder = RecordingEncoder()

    embeddings = retry_on_corruption(
        store, [], lambda: CachedTextEncoder(encoder, store).encode_texts(TEXTS)
    )

    np.testing.assert_array_equal(embeddings, embed_texts(TEXTS))
    assert len(encoder.encoded_texts) <= 2
