import shutil
import sys

import pytest

from recsys.errors import ConfigError
from recsys.text.encoders import clean_texts
from recsys.text.sentence_encoder import DIRECTORY_VARIABLE, SentenceEncoder
from tests.support.factories import write_files
from tests.support.fake_encoder import FakeLibrary


@pytest.fixture
def library(monkeypatch, tmp_path):
    return FakeLibrary(monkeypatch, tmp_path / "model")


def test_clean_texts_removes_markup_and_blank_columns():
    texts = ["<b>RED</b>  Hat\nhttps://example.com/a / ", " / ", "ＸＬ / 傘"]

    assert clean_texts(texts) == ["red hat", "", "xl / 傘"]


def test_from_setting_names_missing_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)

    with pytest.raises(ConfigError, match="needs Backdrop's encoder extra"):
        SentenceEncoder.from_setting("all-MiniLM-L6-v2")


def test_from_setting_rejects_directory_without_weights(library, tmp_path):
    with pytest.raises(ConfigError, match="absent is not a directory with a model's weights"):
        SentenceEncoder.from_setting(str(tmp_path / "absent"))


@pytest.mark.parametrize(
    ("subdirectory", "name", "is_changed"),
    [
        ("", "model_safetensors", True),
        ("1_Pooling", "config_json", True),
        ("2_Dense", "pytorch_model_bin", True),
        ("", "pytorch_model_bin", False),
        ("", "README_md", False),
        ("onnx", "config_json", False),
    ],
)
def test_fingerprint_covers_only_loaded_files(library, subdirectory, name, is_changed):
    before = SentenceEncoder.from_setting(str(library.directory))

    write_files(library.directory / subdirectory, **{name: "changed"})

    assert (SentenceEncoder.from_setting(str(library.directory)) != before) == is_changed


def test_encode_texts_loads_model_once_without_remote_code(library):
    encoder = SentenceEncoder.from_setting(str(library.directory))

    encoder.encode_texts(["hat"])
    encoder.encode_texts(["cap"])

    (options,) = library.load_options
    assert (options["trust_remote_code"], options["use_kernels"]) == (False, False)


def test_encode_texts_rejects_changed_model_and_accepts_copy(library, tmp_path, monkeypatch):
    encoder = SentenceEncoder.from_setting(str(library.directory))
    copy = shutil.copytree(library.directory, tmp_path / "copy")
    write_files(library.directory, model_safetensors="retuned")

    with pytest.raises(ConfigError, match="is not the text encoder that the run uses"):
        encoder.encode_texts(["hat"])
    monkeypatch.setenv(DIRECTORY_VARIABLE, str(copy))
    assert len(encoder.encode_texts(["hat"])) == 1
