"""The data that a signal can read: the post stream and the shop, up to a cutoff hour."""

from typing import Literal, Protocol

import numpy as np
import pyarrow as pa
from scipy import sparse

from recsys.arrays import Floats, Ints, Strings
from recsys.data.shop import Items, Purchases
from recsys.data.times import HOUR
from recsys.errors import ConfigError
from recsys.features.catalog import Catalog, ShopData
from recsys.signals.graph import WordPairs

SignalSource = Literal["posts", "sales"]


class Stream(Protocol):
    """Tokenized posts and a dictionary of D words. Ranges are hours, `[start, end)`."""

    @property
    def dictionary(self) -> pa.Array:
        """The D words."""

    @property
    def vectors(self) -> Floats:
        """The (D, size) word vectors."""

    def get_word_vectors(self, words: Strings) -> Floats:
        """Return (words, size) vectors of any words. A word with no vector gets zeros."""

    def count_dictionary_words(self, start: int, end: int) -> Ints:
        """Return (hours, D) post counts, with zeros in hours that have no posts."""

    def build_post_matrix(self, start: int, end: int) -> sparse.csr_array:
        """Return the (posts, D) incidence matrix. The order of posts is unspecified."""

    def compute_word_pairs(self, start: int, end: int, min_count: int) -> WordPairs:
        """Return the pairs of dictionary words that share at least `min_count` posts."""

    def read_post_words(self, start: int, end: int) -> pa.Array:
        """Return each post's distinct words, in the dictionary or not, in unspecified order."""

    def count_words(self, start: int, end: int, words: Strings) -> sparse.csr_array:
        """Return (hours, words) post counts for any distinct `words`."""

    def count_titles(self, start: int, end: int, catalog: Catalog) -> sparse.csr_array:
        """Return (hours, titles) counts of the posts that contain every word of a title."""

    def count_hourly_posts(self, start: int, end: int) -> Ints:
        """Return (hours,) post counts."""

    def find_previous_segment_start(self, hour: int) -> int:
        """Return the last hour before `hour` at which a segment started."""


class Past:
    """A view of the data before the start of `hour`.

    A query of `hours` covers `[hour - hours, hour)`. A signal reads posts or sales but never both,
    so that a verdict can't attribute the effect of one to the other.

    Attributes:
        hour: The cutoff, in hours since the Unix epoch.
        reach: The longest lookback queried so far, in hours.
    """

    def __init__(
        self,
        stream: Stream,
        hour: int,
        shop_data: ShopData | None = None,
        reads: SignalSource = "posts",
    ) -> None:
        self.hour = hour
        self.reach = 0
        self._unchecked_stream = stream
        self._optional_shop_data = shop_data
        self._reads = reads

    @property
    def dictionary(self) -> pa.Array:
        """The D dictionary words."""
        return self._stream.dictionary

    @property
    def vectors(self) -> Floats:
        """The (D, size) word vectors."""
        return self._stream.vectors

    def vectors_of(self, words: Strings) -> Floats:
        """Return (words, size) vectors of any words. A word with no vector gets zeros."""
        return self._stream.get_word_vectors(words)

    def counts(self, hours: int) -> Ints:
        """Return (hours, D) post counts, with the oldest hour first."""
        return self._stream.count_dictionary_words(*self._record_lookback(hours))

    def posts(self, hours: int) -> sparse.csr_array:
        """Return the (posts, D) incidence matrix. The order of posts is unspecified."""
        return self._stream.build_post_matrix(*self._record_lookback(hours))

    def pairs(self, hours: int, min_count: int) -> WordPairs:
        """Return the mutual information of dictionary words that share `min_count` posts."""
        return self._stream.compute_word_pairs(*self._record_lookback(hours), min_count)

    def texts(self, hours: int) -> pa.Array:
        """Return each post's distinct words. The order of posts is unspecified."""
        return self._stream.read_post_words(*self._record_lookback(hours))

    def frequencies(self, hours: int, words: Strings) -> sparse.csr_array:
        """Return (hours, words) post counts for any distinct `words`."""
        return self._stream.count_words(*self._record_lookback(hours), words)

    def titles(self, hours: int) -> sparse.csr_array:
        """Return (hours, titles) post counts for `catalogue.titles`."""
        return self._stream.count_titles(*self._record_lookback(hours), self.catalogue)

    def volume(self, hours: int) -> Ints:
        """Return (hours,) post counts."""
        return self._stream.count_hourly_posts(*self._record_lookback(hours))

    def hours_in(self, segments: int) -> int:
        """Return the total length in hours of the last `segments` segments."""
        start = self.hour
        for _ in range(segments):
            start = self._stream.find_previous_segment_start(start)
        return self.hour - start

    @property
    def catalogue(self) -> Catalog:
        """The items' words, titles and attributes."""
        return self._shop_data.catalog

    @property
    def item_ids(self) -> Strings:
        return self._shop_data.shop.items.ids

    @property
    def items(self) -> Items:
        """The items with their current sale windows.

        The windows count as sales data, because a placebo must not make them stale.
        """
        self._require_source("sales")
        return self._shop_data.shop.items.select_current_windows(self.hour * HOUR)

    @property
    def sales(self) -> Purchases:
        """A copy of all earlier purchases, so that a signal can't modify the shop's arrays."""
        self._require_source("sales")
        purchases = self._shop_data.shop.purchases.select_before(self.hour * HOUR)
        return purchases[np.arange(len(purchases))]

    @property
    def _stream(self) -> Stream:
        self._require_source("posts")
        return self._unchecked_stream

    @property
    def _shop_data(self) -> ShopData:
        if self._optional_shop_data is None:
            raise TypeError("the signal accessed item data, but its Past has shop_data=None")
        return self._optional_shop_data

    def _record_lookback(self, hours: int) -> tuple[int, int]:
        """Update `reach`, and return the range `[start, end)` of the last `hours` hours."""
        if hours < 1:
            raise ConfigError(f"a signal must look back at least 1 hour, got hours={hours}")
        self.reach = max(self.reach, hours)
        return self.hour - hours, self.hour

    def _require_source(self, source: SignalSource) -> None:
        if source != self._reads:
            raise ConfigError(
                f'a signal with reads="{self._reads}" accessed {source}. Write one signal for each '
                'source, set `reads = "sales"` in the sales signal, and combine them with +'
            )
