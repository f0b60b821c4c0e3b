"""The `text.encoder` setting, and the interface of pretrained text encoders."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from recsys.arrays import Floats
from recsys.settings import Section
from recsys.text.tokenizer import normalize_text

PPMI_ENCODER = "ppmi"


@dataclass(frozen=True)
class TextSettings(Section):
    """`encoder` is `ppmi`, or the Hub name or the directory of a sentence-transformers model."""

    name = "text"
    names_or_paths = ("encoder",)
    encoder: str = PPMI_ENCODER


class TextEncoder(Protocol):
    """A pretrained model. A word is encoded as a text of one word, so both are in one space."""

    @property
    def fingerprint(self) -> str:
        """A hexadecimal hash that changes whenever the embeddings would."""

    def encode_texts(self, texts: Sequence[str]) -> Floats:
        """Return (texts, width) float32 embeddings of one or more results of `clean_texts`."""


def clean_texts(texts: Iterable[str]) -> list[str]:
    """Normalize texts as for tokenization. One with no letter or digit becomes empty."""
    cleaned_texts = (" ".join(normalize_text(text).split()).strip(" /") for text in texts)
    return [text if any(map(str.isalnum, text)) else "" for text in cleaned_texts]


def normalize_rows(vectors: Floats) -> Floats:
    """Return rows of unit length. A row of zeros is unchanged."""
    norms = np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))
    return np.divide(vectors, np.where(norms > 0, norms, 1)[:, None], out=np.empty_like(vectors))
