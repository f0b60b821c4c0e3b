"""Factories of small in-memory shops and streams with known properties."""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys.arrays import Bools, Floats, Ints, Strings
from recsys.data.shop import Items, Purchases, SaleGaps, Shop
from recsys.data.timeline import Timeline
from recsys.features.attributes import AttributeEncoder, StandardScaler
from recsys.features.catalog import Catalog, ShopData
from recsys.features.vectors import FeatureVectors
from recsys.signals.graph import WordPairs, compute_pmi

WORD_LIST_TYPE = pa.list_(pa.string())


def format_words(numbers: Iterable[int]) -> list[str]:
    return [f"w{number:02}" for number in numbers]


class MemoryStream:
    """A `Stream` over `bits`, a boolean (posts, words) matrix, and each post's hour."""

    def __init__(self, hours: Ints, posts: Bools, vectors: Floats) -> None:
        self.hours = hours
        self.bits = posts
        self.vectors = vectors
        self.dictionary = pa.array(format_words(range(posts.shape[1])))

    def get_word_vectors(self, words: Strings) -> Floats:
        return (
            self._build_word_matrix([[word] for word in words]).T.astype(np.float32) @ self.vectors
        )

    def count_dictionary_words(self, start: int, end: int) -> Ints:
        return self._sum_by_hour(self.bits, start, end)

    def build_post_matrix(self, start: int, end: int) -> sparse.csr_array:
        return sparse.csr_array(self._select_posts(start, end).astype(np.int32))

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        return compute_pmi(self.build_post_matrix(start, end), min_count)

    def read_post_words(self, start: int, end: int) -> pa.Array:
        posts = self._select_posts(start, end)
        return pa.array([format_words(np.flatnonzero(post)) for post in posts], WORD_LIST_TYPE)

    def count_words(self, start: int, end: int, words: Strings) -> sparse.csr_array:
        selector = self._build_word_matrix([[word] for word in words])
        return sparse.csr_array(self.count_dictionary_words(start, end) @ selector)

    def count_titles(self, start: int, end: int, catalog: Catalog) -> sparse.csr_array:
        title_words = self._build_word_matrix([title.split() for title in catalog.titles])
        has_title = sparse.csr_array(self.bits) @ title_words == title_words.sum(axis=0)
        return sparse.csr_array(self._sum_by_hour(has_title, start, end))

    def count_hourly_posts(self, start: int, end: int) -> Ints:
        return self._sum_by_hour(np.ones((len(self.hours), 1), bool), start, end)[:, 0]

    def find_previous_segment_start(self, hour: int) -> int:
        return (hour - 1) // 6 * 6

    def _select_posts(self, start: int, end: int) -> Bools:
        return self.bits[(start <= self.hours) & (self.hours < end)]

    def _sum_by_hour(self, rows: Bools, start: int, end: int) -> Ints:
        posts = np.flatnonzero((start <= self.hours) & (self.hours < end))
        coordinates = self.hours[posts] - start, posts
        selector = sparse.csr_array((np.ones_like(posts), coordinates), (end - start, len(rows)))
        counts: Ints = selector @ rows
        return counts

    def _build_word_matrix(self, texts: Sequence[Sequence[str]]) -> Ints:
        """Return the (words, texts) incidence matrix."""
        words = self.dictionary.to_pylist()
        return np.array([[word in text for text in texts] for word in words], int)


def make_topical_stream(
    seed: int, hours: int = 240, words: int = 60, topics: int = 6, posts: int = 3000
) -> MemoryStream:
    """Return a stream in which word `w` has topic `w % topics`, and a post has one main topic."""
    rng = np.random.default_rng(seed)
    on_topic = rng.integers(topics, size=(posts, 1)) == np.arange(words) % topics
    bits = rng.random((posts, words)) < np.where(on_topic, 0.3, 0.003)
    vectors = rng.standard_normal((words, 16)).astype(np.float32) / 4
    return MemoryStream(rng.integers(hours, size=posts), bits, vectors)


def make_shop_data(shop: Shop, texts: Sequence[Sequence[str]] | None = None) -> ShopData:
    """Add a catalog whose titles are two words. By default, item i has words i, i + 6 and i + 7."""
    texts = texts or [format_words([i, i + 6, i + 7]) for i in range(len(shop.items.ids))]
    words = pa.array(texts, WORD_LIST_TYPE)
    titles = pa.array([text[:2] for text in texts], WORD_LIST_TYPE)
    return ShopData(shop, Catalog.from_shop(shop, words, titles, {}))


def make_features(items: Floats, attributes: Floats) -> FeatureVectors:
    return FeatureVectors(
        items,
        attributes,
        StandardScaler.fit(items),
        AttributeEncoder.fit({}, np.zeros(0, np.int64)),
    )


def make_random_shop(
    seed: int,
    users: int = 30,
    items: int = 40,
    purchases: int = 400,
    segments: int = 12,
    seconds: int = 100,
    gap_fraction: float = 0,
) -> Shop:
    """Return a shop with `segments` of `seconds` each, split 2:1:1 into train, validation and test.

    About `gap_fraction` of the items are off sale for the middle third of their window.
    """
    rng = np.random.default_rng(seed)
    end = seconds * segments
    starts = rng.integers(-end // 2, end, items)
    ends = np.maximum(starts, 0) + rng.integers(1, end, items)
    item = rng.integers(items, size=purchases)
    time = rng.integers(starts[item].clip(0), ends[item].clip(max=end))
    all_purchases = Purchases(rng.integers(users, size=purchases), item, time)[np.argsort(time)]
    ids = np.array([f"i{n:04}" for n in range(items)], object)
    relisted = np.flatnonzero(rng.random(items) < gap_fraction)
    third = (ends - starts)[relisted] // 3
    gaps = SaleGaps(relisted, starts[relisted] + third, ends[relisted] - third)
    shop_items = Items(ids, ids, starts, ends, gaps)
    return Shop(
        shop_items,
        np.array([f"u{n:04}" for n in range(users)], object),
        all_purchases[shop_items.is_on_sale_at(all_purchases.item, all_purchases.time)],
        Timeline(seconds * np.arange(segments + 2), segments // 2, 3 * segments // 4),
    )
