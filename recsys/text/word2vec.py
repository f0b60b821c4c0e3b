"""A reader of pretrained word vectors in word2vec's text format."""

import io
from collections.abc import Container, Iterator
from itertools import chain, islice

import numpy as np
import pyarrow as pa

from recsys.arrays import Floats
from recsys.errors import DataError, format_truncated
from recsys.paths.storage_path import READ_BLOCK_BYTES, StoragePath
from recsys.text.tokenizer import normalize_text

VALIDATED_WORD_COUNT = 10
MAX_DIMENSION = 4096
MAX_LINE_LENGTH = 2**20


def validate_vector_file(path: StoragePath) -> None:
    """Raise `DataError` if the first lines of `path` are invalid, without reading the rest."""
    if not list(islice(_iter_vectors(path, (), VALIDATED_WORD_COUNT), VALIDATED_WORD_COUNT)):
        raise DataError(f"vectors.file: {path} has no word vector in its first lines")


def load_vectors(
    path: StoragePath, words: list[str], top_word_count: int
) -> tuple[list[str], Floats]:
    """Load the unit vectors of `words` and of the file's first `top_word_count` words.

    A word that is not in the file gets zeros. If several of the file's words normalize to the same
    token, the first is used.

    Returns:
        `words` followed by the additional words, and their (words, dimension) vectors.
    """
    vector_by_word: dict[str, Floats] = {}
    for word, vector in _iter_vectors(path, set(words), top_word_count):
        vector_by_word.setdefault(word, vector)
    if vector_by_word.keys().isdisjoint(words):
        raise DataError(
            f"vectors.file: {path} has none of the dataset's words. Check the file's language"
        )
    words = list(dict.fromkeys([*words, *vector_by_word]))
    zeros = np.zeros_like(next(iter(vector_by_word.values())))
    return words, np.array([vector_by_word.get(word, zeros) for word in words])


def _iter_vectors(
    path: StoragePath, words: Container[str], top_word_count: int
) -> Iterator[tuple[str, Floats]]:
    """Yield normalized words and unit vectors, for `words` and the first `top_word_count` lines.

    The header line is optional, because GloVe files have none.
    """
    word_number = 0
    try:
        stream = pa.BufferedInputStream(path.open_file(), READ_BLOCK_BYTES)
        with io.TextIOWrapper(stream, "utf-8-sig") as file:
            lines = _iter_lines(file)
            first_line = next(lines, "")
            fields = first_line.split()
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                dimension = int(fields[1])
            else:
                dimension = len(fields) - 1
                lines = chain([first_line], lines)
            if dimension > MAX_DIMENSION:
                raise ValueError(
                    f"the dimension must be at most {MAX_DIMENSION:,}, "
                    f"got {format_truncated(dimension)}"
                )
            for word_number, line in enumerate(lines, 1):
                raw_word, _, values = line.partition(" ")
                word = normalize_text(raw_word)
                if line.strip() and (word_number <= top_word_count or word in words):
                    yield word, _parse_unit_vector(values, dimension)
    except (OSError, ValueError) as error:
        location = f" at word {word_number}" if word_number else ""
        raise DataError(
            f"vectors.file: can't read {path} as word2vec text{location}: {error}"
        ) from None


def _parse_unit_vector(text: str, dimension: int) -> Floats:
    vector = np.array(text.split(), np.float32)
    if len(vector) != dimension or dimension < 2 or not np.isfinite(vector).all():
        raise ValueError(f"expected a word and {max(dimension, 2)} numbers")
    return vector / max(float(np.linalg.norm(vector)), 1e-12)


def _iter_lines(file: io.TextIOBase) -> Iterator[str]:
    """Yield lines of bounded length. A file in another format may be one line of gigabytes."""
    while line := file.readline(MAX_LINE_LENGTH):
        if len(line) == MAX_LINE_LENGTH:
            raise ValueError(f"a line has over {MAX_LINE_LENGTH:,} characters")
        yield line
