"""A directory of model files, and a stand-in for sentence-transformers that loads quickly."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np

from recsys.text import sentence_encoder
from tests.support.factories import write_files

WIDTH = 24


def embed_texts(texts):
    """Return the sum of a fixed random vector for each character of a text."""
    character_vectors = np.random.default_rng(0).standard_normal((997, WIDTH), np.float32)
    return np.array(
        [character_vectors[[ord(character) % 997 for character in text]].sum(0) for text in texts]
    )


class FakeLibrary:
    """Replaces the extra's modules, and records what is loaded and encoded."""

    def __init__(self, monkeypatch, directory):
        self.directory = write_files(directory, model_safetensors="weights", config_json="{}")
        self.load_options = []
        self.encoded_texts = []
        library = SimpleNamespace(
            SentenceTransformer=self._load_model, __spec__=ModuleSpec("sentence_transformers", None)
        )
        monkeypatch.setitem(sys.modules, "sentence_transformers", library)
        logging_module = SimpleNamespace(disable_progress_bar=lambda: None)
        monkeypatch.setitem(sys.modules, "transformers.utils.logging", logging_module)
        monkeypatch.delenv(sentence_encoder.DIRECTORY_VARIABLE, raising=False)

    def _load_model(self, _location, **options):
        self.load_options.append(options)
        return SimpleNamespace(float=lambda: SimpleNamespace(encode=self._encode_texts))

    def _encode_texts(self, texts, **_options):
        self.encoded_texts += texts
        return embed_texts(texts)
