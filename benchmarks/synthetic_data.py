"""A synthetic shop at the paper's rates, held in memory: it needs no Ray, store or fugashi."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from scipy import sparse

from recsys.arrays import Array, Floats, Ints
from recsys.data.times import DAY, HOUR
from recsys.features.catalog import Catalog, ShopData
from recsys.features.vectors import FeatureVectors, average_word_vectors
from recsys.io.dataset import open_generated_dataset
from recsys.io.loading import load_shop
from recsys.io.synthetic import SCALES, write_dataset
from recsys.io.synthetic.settings import ZONE, to_timestamps
from recsys.io.timestamps import parse_times
from recsys.signals import Past, Signal, Stream, run_signal
from recsys.signals.graph import WordPairs, compute_pmi
from recsys.text.counts import build_incidence_matrix, count_words_by_hour, select_frequent_words
from recsys.text.vectors import VectorSettings, VocabSettings, fit_word_vectors

PAPER = SCALES["paper"]


def write_shop(directory: Path, days: int, post_scale: float = 1, item_scale: float = 1) -> None:
    """Write `days` days at the paper's rates, with posts and items multiplied by their scales.

    The validation and test periods are each a tenth of the days.
    """
    day_fraction = days / PAPER.days
    item_fraction = (days + 7) / (PAPER.days + 7)  # sales open a week early
    counts = {
        "posts": PAPER.posts * day_fraction * post_scale,
        "purchases": PAPER.purchases * day_fraction,
    }
    counts["items"] = PAPER.items * item_fraction * item_scale
    write_dataset(
        replace(PAPER, days=days, **{key: round(count) for key, count in counts.items()}), directory
    )
    starts = to_timestamps((days - np.array([2, 1]) * max(1, days // 10)) * DAY).to_pylist()
    split = "split: {{validation_from: '{}', test_from: '{}'}}".format(*starts)
    (directory / "dataset.yaml").write_text(f"synthetic: true\ntimezone: {ZONE}\n{split}\n")


def get_day_count(size: float) -> int:
    return max(4, round(PAPER.days * size))


def split_generated_words(texts: Sequence[str]) -> pa.Array:
    """Split at hiragana and punctuation, with which the generator joins its nouns."""
    runs = pc.split_pattern_regex(pa.array(texts, pa.string()), r"[\p{Hiragana}\pP]+")
    return pa.array([list(dict.fromkeys(filter(None, run))) for run in runs.to_pylist()])


@dataclass(frozen=True)
class MatrixStream:
    """The part of `Stream` that the paper's signals use. `matrix` is (posts, D), sorted by hour."""

    hours: Ints
    matrix: sparse.csr_array
    vectors: Floats
    edges: Ints

    def build_post_matrix(self, start: int, end: int) -> sparse.csr_array:
        return self.matrix[slice(*np.searchsorted(self.hours, [start, end]))]

    def count_dictionary_words(self, start: int, end: int) -> Ints:
        return np.array(
            [self.build_post_matrix(hour, hour + 1).sum(axis=0) for hour in range(start, end)]
        )

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        return compute_pmi(self.build_post_matrix(start, end), min_count)

    def find_previous_segment_start(self, hour: int) -> int:
        return int(self.edges[self.edges < hour].max(initial=hour - 24))


@dataclass(frozen=True)
class InMemoryDataset:
    shop_data: ShopData
    features: FeatureVectors
    stream: MatrixStream

    @classmethod
    def generate_shop(cls, size: float, post_scale: float = 1) -> "InMemoryDataset":
        with tempfile.TemporaryDirectory() as directory:
            write_shop(Path(directory), get_day_count(size), post_scale)
            return cls.read(Path(directory), split_generated_words)

    @classmethod
    def read(
        cls, directory: Path, tokenize: Callable[[Sequence[str]], pa.Array]
    ) -> "InMemoryDataset":
        loaded = load_shop(open_generated_dataset(directory))
        table = pq.read_table(directory / "posts.parquet")
        shop = loaded.shop
        vocab = VocabSettings()
        vector_settings = VectorSettings()
        hours = parse_times(table["created_at"], ZONE, "posts")["time"].to_numpy() // HOUR
        posts = pa.table({"hour": hours, "words": tokenize(table["text"].to_pylist())})
        training = posts.filter(hours < shop.timeline.get_split_range("train")[1] // HOUR)
        items = tokenize(shop.items.texts.tolist())
        training_items = items.filter(shop.get_training_item_mask())
        frequent_words = select_frequent_words(
            [count_words_by_hour(training)], vocab.min_count
        ).combine_chunks()
        words = pc.unique(
            pa.concat_arrays([frequent_words[: vector_settings.words], training_items.flatten()])
        )
        vectors = fit_word_vectors(
            [build_incidence_matrix(texts, words) for texts in (training_items, training["words"])],
            vector_settings.size,
        )
        dictionary = frequent_words[: vocab.size]
        matrix = build_incidence_matrix(posts["words"], dictionary)
        edges = shop.timeline.edges[:-1] // HOUR
        return cls(
            ShopData(shop, Catalog.from_shop(shop, items, items, {})),
            FeatureVectors.fit(
                shop,
                average_word_vectors(build_incidence_matrix(items, words), vectors),
                loaded.attributes,
            ),
            MatrixStream(hours, matrix, vectors[: len(dictionary)], edges),
        )

    def compute_snapshots(self, signal: Signal) -> dict[int, Array]:
        """Return the snapshot of each segment before the test period."""
        hours = self.stream.edges[: self.shop_data.shop.timeline.test].tolist()
        return dict(enumerate(compute_signal_snapshots(signal, self.stream, hours)))


def compute_signal_snapshots(
    signal: Signal, source: MatrixStream, hours: Sequence[int]
) -> list[Array]:
    stream = cast(Stream, source)
    steps = run_signal(signal, signal.start(Past(stream, hours[0]), 0), stream, hours)
    return [cast(Array, snapshot) for _, snapshot in steps]
