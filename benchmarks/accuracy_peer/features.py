"""The reranker's features for each (request, candidate) pair.

A request reads the purchases before its cutoff: its time minus the delay, or its `as_of` if that is
later. Whether its user bought the candidate is read only before `as_of`. NaN means no purchase.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from benchmarks.accuracy_peer.export import DAY, HOUR, Export, Requests
from recsys.arrays import Array, Floats, Ints

SALES_WINDOWS = (300, 900, HOUR, 3 * HOUR, 8 * HOUR, DAY, 3 * DAY, 7 * DAY, 28 * DAY)
USER_WINDOWS = (HOUR, DAY, 28 * DAY)
# A purchase's weight in a user's profile halves with its age relative to the user's latest one.
PROFILE_HALF_LIVES = {"all": np.inf, "month": 30 * DAY, "latest": HOUR}
MAX_ATTRIBUTE_COLUMNS = 24

Columns = Iterator[tuple[str, Array]]


@dataclass(frozen=True)
class ItemSimilarity:
    """An (items, items) similarity, as a dense or sparse matrix or as `matrix @ matrix.T`."""

    matrix: Array | sparse.csr_array
    is_factorized: bool = False

    def score_pairs(self, profiles: sparse.csr_array, rows: Ints, items: Ints) -> Floats:
        """Return the similarity of each `profiles[row]` to its item, without that item's weight."""
        products = profiles @ self.matrix
        if self.is_factorized:
            vectors = self.matrix[items]
            scores = np.einsum("ij,ij->i", products[rows], vectors)
            self_similarities = np.einsum("ij,ij->i", vectors, vectors)
        else:
            scores = (products.toarray() if sparse.issparse(products) else products)[rows, items]
            self_similarities = self.matrix.diagonal()[items]
        result: Floats = scores - profiles[rows, items] * self_similarities
        return result


@dataclass(frozen=True)
class FirstStage:
    """The first-stage models at one `as_of`, by name. An item score has the shape (items,)."""

    item_scores: Mapping[str, Floats]
    similarities: Mapping[str, ItemSimilarity]


class TimeIndex:
    """Events sorted by an integer key and then by time."""

    def __init__(self, keys: Ints, times: Ints) -> None:
        self._distinct_keys, key_indices = np.unique(keys, return_inverse=True)
        self.order = np.lexsort((times, key_indices))
        self.times = times[self.order]
        self._first_time = int(times.min())
        self._time_span = int(times.max()) - self._first_time + 1
        self._codes = key_indices[self.order] * self._time_span + self.times - self._first_time

    def find_ranges(self, keys: Ints, cutoffs: Ints) -> tuple[Ints, Ints]:
        """Return the start and end index of each key's events before its cutoff."""
        key_indices = np.searchsorted(self._distinct_keys, keys)
        is_known = self._distinct_keys.take(key_indices, mode="clip") == keys
        offsets = np.where(is_known, (cutoffs - self._first_time).clip(0, self._time_span), 0)
        first_codes = key_indices * self._time_span
        return self._codes.searchsorted(first_codes), self._codes.searchsorted(
            first_codes + offsets
        )

    def iter_columns(
        self, name: str, keys: Ints, cutoffs: Ints, times: Ints, windows: tuple[int, ...]
    ) -> Columns:
        """Yield counts in all and in `windows` before `cutoffs`, and events' ages at `times`."""
        starts, ends = self.find_ranges(keys, cutoffs)
        yield f"{name}_count", ends - starts
        for window in windows:
            yield f"{name}_count_{window}", ends - self.find_ranges(keys, cutoffs - window)[1]
        for label, indices in (("first", starts), ("latest", ends - 1), ("third_latest", ends - 3)):
            ages = times - self.times.take(indices, mode="clip")
            yield (
                f"{name}_{label}_age",
                np.where((starts <= indices) & (indices < ends), ages, np.nan),
            )


class FeatureBuilder:
    """A builder of feature tables. `fit_first_stage` must read only purchases before its time."""

    def __init__(
        self, export: Export, delay: int, fit_first_stage: Callable[[int], FirstStage]
    ) -> None:
        self._export = export
        self._delay = delay
        self._fit_first_stage = fit_first_stage
        history = export.history
        self._item_index = TimeIndex(history.items, history.times)
        self._user_index = TimeIndex(history.users, history.times)
        self._pair_index = TimeIndex(
            self._to_pair_keys(history.users, history.items), history.times
        )
        self._content_similarities = {
            name: ItemSimilarity(_normalize_rows(vectors), is_factorized=True)
            for name, vectors in (
                ("text", export.text_vectors),
                ("attributes", export.item_attributes),
            )
            if vectors.size
        }
        self._item_columns = np.column_stack(
            [export.text_lengths, _reduce_columns(export.item_attributes)]
        )
        self._user_columns = _reduce_columns(export.user_attributes)

    def build_table(self, requests: Requests) -> pd.DataFrame:
        """Return a float32 table with one row for each pair of `requests`."""
        table: Floats = np.empty(0, np.float32)
        for pairs, segment in requests.iter_segments():
            columns = dict(self._iter_columns(segment))
            if not table.size:
                table = np.empty((len(columns), len(requests.pair_items)), np.float32)
            table[:, pairs] = list(columns.values())
        return pd.DataFrame(table.T, columns=list(columns), copy=False)

    def _iter_columns(self, segment: Requests) -> Columns:
        rows, items = segment.pair_requests, segment.pair_items
        cutoffs = np.maximum(segment.times - self._delay, segment.as_of)
        times, users = segment.times[rows], segment.users[rows]
        yield from self._item_index.iter_columns("item", items, cutoffs[rows], times, SALES_WINDOWS)
        for name, values in self._user_index.iter_columns(
            "user", segment.users, cutoffs, segment.times, USER_WINDOWS
        ):
            yield name, values[rows]
        pair_keys = self._to_pair_keys(users, items)
        yield from self._pair_index.iter_columns(
            "repeat", pair_keys, segment.as_of[rows], times, ()
        )
        yield "window_age", times - self._export.available_from[items]
        yield "window_remainder", self._export.available_until[items] - times
        yield "time_of_day", times % DAY
        for name, matrix in (
            ("item", self._item_columns[items]),
            ("user", self._user_columns[users]),
        ):
            yield from ((f"{name}_attribute_{i}", column) for i, column in enumerate(matrix.T))

        first_stage = self._fit_first_stage(int(segment.as_of[0]))
        yield from ((name, scores[items]) for name, scores in first_stage.item_scores.items())
        # The lines of an order share one profile.
        ranges = np.column_stack(self._user_index.find_ranges(segment.users, cutoffs))
        ranges, profile_rows = np.unique(ranges, axis=0, return_inverse=True)
        similarities = {**first_stage.similarities, **self._content_similarities}
        for profile_name, half_life in PROFILE_HALF_LIVES.items():
            profiles = self._build_profiles(ranges[:, 0], ranges[:, 1], half_life)
            for name, similarity in similarities.items():
                yield (
                    f"{name}_{profile_name}",
                    similarity.score_pairs(profiles, profile_rows[rows], items),
                )

    def _build_profiles(self, starts: Ints, ends: Ints, half_life: float) -> sparse.csr_array:
        """Return (ranges, items) weights of the purchases in ranges of the user index."""
        index = self._user_index
        rows = np.arange(len(starts)).repeat(ends - starts)
        indices = np.concatenate(list(map(np.arange, starts, ends)))
        weights = 0.5 ** ((index.times[ends[rows] - 1] - index.times[indices]) / half_life)
        weights /= np.bincount(rows, weights)[rows]
        is_kept = weights > 1e-9  # subnormal floats are slow
        items = self._export.history.items[index.order[indices]]
        return sparse.csr_array(
            (weights[is_kept].astype(np.float32), (rows[is_kept], items[is_kept])),
            shape=(len(starts), self._export.item_count),
        )

    def _to_pair_keys(self, users: Ints, items: Ints) -> Ints:
        return users * self._export.item_count + items


def _normalize_rows(vectors: Floats) -> Floats:
    result: Floats = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-9)
    return result


def _reduce_columns(matrix: Floats) -> Floats:
    """Return `matrix`, or its first `MAX_ATTRIBUTE_COLUMNS` principal components if it is wider."""
    if matrix.shape[1] <= MAX_ATTRIBUTE_COLUMNS:
        return matrix
    centered = matrix - matrix.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(centered.T @ centered)
    components: Floats = centered @ eigenvectors[:, -MAX_ATTRIBUTE_COLUMNS:]
    return components
