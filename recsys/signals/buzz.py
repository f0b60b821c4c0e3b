"""Buzz: log ratios of recent to baseline post counts for item words, titles and related words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
import pyarrow.compute as pc
from scipy import sparse

from recsys.arrays import Floats, Ints, StoredAs, Strings
from recsys.features.catalog import Catalog, ShopData
from recsys.settings import Between, Section
from recsys.signals.base import Signal, State
from recsys.signals.features import ByWord
from recsys.signals.graph import GraphSettings, compute_pmi
from recsys.signals.history import Past
from recsys.text.counts import build_incidence_matrix, find_word_indices

WINDOW_MULTIPLIERS = np.array([1, 4, 16])  # of `buzz.window`
PRIOR_POSTS = 3  # additive smoothing of observed and expected counts, so one post is not a trend
MAX_CANDIDATE_WORDS = 2000
MAX_TRENDING_WORDS = 32
PROJECTION_GROUPS = ("words", "title", "neighbors")


@dataclass(frozen=True)
class BuzzSettings(Section):
    """`window` is the shortest of three windows and `usual` the baseline period, in hours."""

    name = "buzz"
    costly = True
    window: Annotated[int, Between(1, 48)] = 6
    usual: Annotated[int, Between(48, 1440)] = 672


@dataclass(frozen=True)
class BuzzFeatures(ByWord):
    """Log ratios by window. Rows are catalog words, then titles, then `out_of_catalog_words`.

    Attributes:
        baseline_levels: (rows,) log frequency in the baseline period.
        out_of_catalog_words: The trending words that occur in no item's text.
        trending_rows: The rows of the words with the largest recent log ratios.
        vectors: (trending rows, size) word vectors.
        edges: (catalog words, rows) word graph edges that end at a trending row.
    """

    baseline_levels: Annotated[Floats, StoredAs("usual")]
    out_of_catalog_words: Annotated[Strings, StoredAs("strangers")]
    trending_rows: Annotated[Ints, StoredAs("trending")]
    vectors: Annotated[Floats, StoredAs("vectors")]
    edges: Annotated[sparse.csr_array, StoredAs("edges")]

    def get_row_count(self, catalog: Catalog) -> int:
        return len(self.get_row_words(catalog))

    def get_row_words(self, catalog: Catalog) -> Strings:
        return np.concatenate([catalog.words, catalog.titles, self.out_of_catalog_words])

    def get_item_projections(self, catalog: Catalog, items: Ints) -> list[sparse.csr_array]:
        """Return weights for each item's words, its whole title, and its words' neighbors."""
        shape = (len(items), len(self.values))
        word_weights = catalog.weights[items]
        neighbor_weights = word_weights @ self.edges
        word_weights.resize(shape)
        title_indices = catalog.title_indices[items]
        rows = np.flatnonzero(title_indices >= 0)
        title_weights = sparse.csr_array(
            (np.ones(len(rows), np.float32), (rows, title_indices[rows])), shape
        )
        projections = word_weights, title_weights, neighbor_weights
        return [
            sparse.csr_array(shape, dtype=np.float32) if name in self.removed_groups else weights
            for name, weights in zip(PROJECTION_GROUPS, projections, strict=True)
        ]

    def get_attention_keys(self) -> tuple[Ints, Floats]:
        if "trending" in self.removed_groups:
            return self.trending_rows[:0], self.vectors[:0]
        return self.trending_rows, self.vectors

    def get_item_features(
        self, shop_data: ShopData, items: Ints, masked_rows: Ints | None = None
    ) -> Floats:
        """Append baseline levels, which distinguish a title that is a common word from a name."""
        catalog = shop_data.catalog
        baseline_levels = self.baseline_levels.astype(np.float32)
        if "usual" in self.removed_groups:
            baseline_levels = np.zeros_like(baseline_levels)
        title_indices = catalog.title_indices[items]
        return np.column_stack(
            [
                super().get_item_features(shop_data, items, masked_rows),
                catalog.weights[items] @ baseline_levels[: len(catalog.words)],
                np.append(baseline_levels, np.float32(0))[title_indices],
                title_indices >= len(catalog.words),
            ]
        )


def compute_log_ratios(
    counts: sparse.csr_array, volume: Ints, windows: Ints
) -> tuple[Floats, Floats]:
    """Compute ln(observed / expected posts), expecting each word to keep its share of the stream.

    Args:
        counts: (hours, words) post counts, with the newest hour last.
        volume: (hours,) total post counts.
        windows: Window lengths in hours. Each window ends with the newest hour.

    Returns:
        (words, windows) log ratios, and (words,) baseline levels, ln(1 + posts per 100,000).
    """
    window_masks = (np.arange(len(volume), 0, -1) <= windows[:, None]).astype(np.float64)
    shares = counts.sum(axis=0) / max(volume.sum(), 1)
    observed = counts.T @ window_masks.T
    expected = np.outer(shares, window_masks @ volume)
    return np.log((observed + PRIOR_POSTS) / (expected + PRIOR_POSTS)), np.log1p(1e5 * shares)


@dataclass(frozen=True)
class Buzz(Signal):
    summary: ClassVar[str] = (
        "how far above their usual level each item's words, its title and their neighbours are"
    )
    version: ClassVar[int] = 2
    feature_groups: ClassVar[Mapping[str, Sequence[int]]] = dict.fromkeys(
        [*PROJECTION_GROUPS, "trending", "usual"], ()
    )
    settings: BuzzSettings
    graph: GraphSettings

    def step(self, state: State, past: Past) -> tuple[State, BuzzFeatures]:
        catalog = past.catalogue
        catalog_size = len(catalog.words)
        baseline_hours = self.settings.usual
        windows = self.settings.window * WINDOW_MULTIPLIERS
        volume = past.volume(baseline_hours)

        candidates = _find_frequent_words(past, int(windows[1]))
        is_out_of_catalog = find_word_indices(catalog.words, candidates) < 0
        words = np.append(catalog.words, candidates[is_out_of_catalog])
        word_counts = past.frequencies(baseline_hours, words)
        ratios, levels = compute_log_ratios(word_counts, volume, windows)
        title_ratios, title_levels = compute_log_ratios(
            past.titles(baseline_hours), volume, windows
        )

        trending = _select_trending_words(ratios, find_word_indices(words, candidates))
        out_of_catalog = trending[trending >= catalog_size]
        values = np.vstack([ratios[:catalog_size], title_ratios, ratios[out_of_catalog]])
        row_levels = np.concatenate([levels[:catalog_size], title_levels, levels[out_of_catalog]])
        row_by_word = np.arange(len(words))
        row_by_word[out_of_catalog] = np.arange(len(values) - len(out_of_catalog), len(values))

        posts = build_incidence_matrix(past.texts(self.graph.window), words)
        edges = compute_pmi(posts, self.graph.min_count, trending)
        edges = edges.filter_by_threshold(self.graph.phi)
        in_catalog = edges.first < catalog_size
        coordinates = edges.first[in_catalog], row_by_word[edges.second[in_catalog]]
        edge_matrix = sparse.csr_array(
            (np.ones(in_catalog.sum(), np.float32), coordinates), (catalog_size, len(values))
        )

        return state, BuzzFeatures(
            values=values.astype(np.float16),
            baseline_levels=row_levels.astype(np.float16),
            out_of_catalog_words=words[out_of_catalog],
            trending_rows=row_by_word[trending],
            vectors=past.vectors_of(words[trending]),
            edges=edge_matrix,
        )


def _find_frequent_words(past: Past, hours: int) -> Strings:
    """Return the most posted words. Ties are broken alphabetically, not by the order of posts."""
    counts = pc.value_counts(past.texts(hours).flatten())
    order = pc.sort_indices(counts, [("counts", "descending"), ("values", "ascending")])
    return np.asarray(counts.field("values").take(order[:MAX_CANDIDATE_WORDS]), object)


def _select_trending_words(log_ratios: Floats, candidates: Ints) -> Ints:
    """Return the `candidates` with the largest positive mean over the two shortest windows."""
    recent_ratios = log_ratios[:, :2].mean(axis=1)
    order = np.argsort(-recent_ratios[candidates], kind="stable")
    top_words = candidates[order[:MAX_TRENDING_WORDS]]
    return top_words[recent_ratios[top_words] > 0]
