import numpy as np
import pytest

from recsys.errors import DataError
from recsys.paths.storage_path import StoragePath
from recsys.text.word2vec import load_vectors, validate_vector_file


def write_vector_file(directory, text):
    (directory / "words.vec").write_text(text)
    return StoragePath.from_location(directory / "words.vec")


@pytest.mark.parametrize("header", ["", "2 2\n", f"{10**15} 2\n"])
def test_load_vectors_ignores_word_count_in_header(tmp_path, header):
    path = write_vector_file(tmp_path, f"{header}cat 3 4\ndog 0 2\n")

    words, vectors = load_vectors(path, ["dog", "eel"], 1)

    assert words == ["dog", "eel", "cat"]
    np.testing.assert_allclose(vectors, [[0, 1], [0, 0], [0.6, 0.8]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        pytest.param(f"2 {10**12}\ncat 3 4\n", f"at most 4,096, got {10**12}", id="huge dimension"),
        pytest.param("1000 300\n", "has no word vector", id="header only"),
        pytest.param("x" * 2**21, "a line has over 1,048,576 characters", id="huge line"),
    ],
)
def test_validate_vector_file_rejects_invalid_start(tmp_path, text, message):
    with pytest.raises(DataError, match=rf"vectors\.file: .*{message}"):
        validate_vector_file(write_vector_file(tmp_path, text))
