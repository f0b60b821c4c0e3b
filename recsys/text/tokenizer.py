"""Tokenization into distinct words: nouns for Japanese, and all but stop words for English."""

import html
import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import cache
from itertools import batched
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Bools, Ints
from recsys.text.stop_words import ENGLISH_STOP_WORDS

MAX_TEXT_LENGTH = 10_000
# NFKC expands a character to as many as 18. Ordinary text stays well under this limit.
MAX_NORMALIZED_LENGTH = 2 * MAX_TEXT_LENGTH
# MeCab takes quadratic time on a run of one character class, and holds the GIL meanwhile.
MAX_RUN_LENGTH = 500
TEXT_BATCH_SIZE = 2000
# Low, because the Japanese tokenizer keeps Latin words, and the English one can't split Japanese.
MIN_JAPANESE_FRACTION = 0.1

# A URL ends at the first character that isn't ASCII: Japanese puts no space after one.
_NON_WORD_TEXT = re.compile(
    r"(?:https?://|\bwww\.[a-z0-9])[!-~]*|(?:\brt )?@\w+(?:\.[a-z0-9][\w-]*)*|[\x00-\x1f\x7f]",
    re.ASCII,
)
# Only common tags, because a title may begin with <NEW>.
_MARKUP = re.compile(
    r"(?is)<(style|script)\b[^<]*</\1>|</?(?:[abipsu]|br|center|div|em|font|h[1-6r]|img|li"
    r"|meta|[ou]l|small|span|strong|t(?:able|body|head|[dhr]))(?:\s[^<>=]*=[^<>]*)?\s?/?>"
)
_ENTITY = re.compile(r"&#?\w{1,32};")  # with no `;`, the &region= of a URL would become ®ion=
_ENGLISH_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)*|\n")  # a newline separates texts
_LETTER = r"[\pL\p{Nl}\p{No}]"
_JAPANESE = r"[\p{Hiragana}\p{Katakana}\p{Han}]"
# Hiragana and the space share a MeCab class with no other character, so a run ends at either.
_LONG_RUN = re.compile(f"[\u3041-\u309f]{{{MAX_RUN_LENGTH}}}|[^\u3041-\u309f ]{{{MAX_RUN_LENGTH}}}")
_NOUN_CONTEXT = re.compile(r"^(\d+) (名詞,(?!数詞)[^,]*)", re.MULTILINE)


def normalize_text(text: str) -> str:
    """Decode entities, apply NFKC and case folding, and blank HTML, URLs, mentions and controls."""
    text = text[:MAX_TEXT_LENGTH]
    if "<" in text:
        text = _MARKUP.sub(" ", text)
    if "&" in text:
        text = _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)
    text = unicodedata.normalize("NFKC", text).casefold()[:MAX_NORMALIZED_LENGTH]
    # These tests are much faster than the regular expression.
    if "@" in text or "://" in text or "www." in text or not text.isprintable():
        return _NON_WORD_TEXT.sub(" ", text)
    return text


def tokenize_english(texts: Iterable[str]) -> tuple[Ints, pa.Array]:
    """Return each token's text index, and the tokens, without stop words and possessive endings."""
    joined_texts = " \n ".join(texts).replace("’", "'")
    tokens = pa.array(_ENGLISH_WORD.findall(joined_texts), pa.string())
    is_separator = pc.equal(tokens, "\n")
    stems = pc.if_else(pc.ends_with(tokens, "'s"), pc.utf8_slice_codeunits(tokens, 0, -2), tokens)
    is_kept = ~np.asarray(pc.or_(is_separator, pc.is_in(stems, pa.array(ENGLISH_STOP_WORDS))))
    return np.cumsum(np.asarray(is_separator))[is_kept], stems.filter(is_kept)


def tokenize_japanese(texts: Iterable[str]) -> tuple[Ints, pa.Array]:
    """Return each token's text index, and the tokens: non-numeral nouns that contain a letter."""
    parse, noun_tags = _load_mecab()
    outputs = [parse(_split_long_runs(text)) for text in texts]
    fields_by_text = pc.split_pattern(pa.array(outputs, pa.string()), "\t")
    fields = fields_by_text.flatten()  # alternating tags and words
    tags = fields.take(np.arange(0, len(fields), 2))
    noun_indices = 2 * np.flatnonzero(pc.is_in(tags, noun_tags)) + 1
    nouns = fields.take(noun_indices)
    has_letter = np.asarray(pc.match_substring_regex(nouns, _LETTER))
    text_indices = np.asarray(pc.list_parent_indices(fields_by_text))[noun_indices[has_letter]]
    return text_indices, nouns.filter(has_letter)


def _split_long_runs(text: str) -> str:
    """Insert a space after every `MAX_RUN_LENGTH` characters that may be of one class."""
    return _LONG_RUN.sub(r"\g<0> ", text) if len(text) > MAX_RUN_LENGTH else text


@cache
def _load_mecab() -> tuple[Callable[[str], str], pa.Array]:
    """Return a MeCab parse function that prints a tag before each word, and the tags of nouns.

    The tag of a dictionary word is its left context id, which determines the part of speech and
    is much faster to print than a feature.
    """
    import fugashi
    import unidic_lite

    directory = Path(unidic_lite.DICDIR)
    word_format = r"%phl\t%m\t"
    unknown_word_format = r"%f[0],%f[1]\t%m\t"
    end_format = r"end\t."  # an extra pair of fields, because fugashi strips trailing whitespace
    tagger = fugashi.GenericTagger(
        f'-r "{directory}/mecabrc" -d "{directory}" -O "" '
        f'-F "{word_format}" -U "{unknown_word_format}" -E "{end_format}"'
    )
    contexts = _NOUN_CONTEXT.findall((directory / "left-id.def").read_text(encoding="utf-8"))
    return tagger.parse, pa.array({tag for tags in contexts for tag in tags})


TOKENIZERS = {"ja": tokenize_japanese, "en": tokenize_english}


def detect_language(texts: Iterable[str]) -> str:
    """Return `ja` if `MIN_JAPANESE_FRACTION` of `texts` have Japanese script, and else `en`."""
    is_japanese = pc.match_substring_regex(pa.array(texts, pa.string()), _JAPANESE)
    return "ja" if (pc.mean(is_japanese).as_py() or 0) >= MIN_JAPANESE_FRACTION else "en"


def detect_script_mismatch(words: pa.Array | pa.ChunkedArray, language: str) -> Bools:
    """Return whether each tokenized text is non-empty and not in the script of `language`."""
    is_japanese = np.asarray(pc.match_substring_regex(pc.binary_join(words, ""), _JAPANESE))
    has_words = np.asarray(pc.list_value_length(words)) > 0
    is_mismatch: Bools = has_words & (is_japanese != (language == "ja"))
    return is_mismatch


def tokenize_texts(texts: Iterable[str], language: str) -> pa.ListArray:
    """Return each text's distinct words in order of first occurrence.

    Only the first `MAX_TEXT_LENGTH` characters of a text are read.
    """
    word_lists = [pa.array([], pa.list_(pa.string()))]
    for batch in batched(texts, TEXT_BATCH_SIZE):
        text_indices, tokens = TOKENIZERS[language]([normalize_text(text) for text in batch])
        pair_codes = text_indices * len(tokens) + tokens.dictionary_encode().indices.to_numpy()
        first_indices = np.sort(np.unique(pair_codes, return_index=True)[1])
        offsets = np.searchsorted(text_indices[first_indices], np.arange(len(batch) + 1))
        words = tokens.take(first_indices)
        word_lists.append(pa.ListArray.from_arrays(offsets.astype(np.int32), words))
    return pa.concat_arrays(word_lists)
