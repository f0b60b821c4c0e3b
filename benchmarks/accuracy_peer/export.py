"""Reads the output of `backdrop evaluate --export` into arrays, and samples training requests.

Users and items are row indices of the export's tables, and times are Unix seconds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from recsys.arrays import Bools, Floats, Ints

HOUR = 3600
DAY = 24 * HOUR


@dataclass(frozen=True)
class Interactions:
    """Purchases in time order."""

    users: Ints
    items: Ints
    times: Ints

    def select_before(self, time: int) -> "Interactions":
        end = np.searchsorted(self.times, time)
        return Interactions(self.users[:end], self.items[:end], self.times[:end])


@dataclass(frozen=True)
class Requests:
    """Requests in the order of `as_of`, and their candidate pairs in the order of the requests.

    Attributes:
        users, as_of, times: (requests,).
        pair_requests, pair_items: (pairs,) request index and candidate item.
        is_target: (pairs,), True for the purchased item. All False for test requests.
    """

    users: Ints
    as_of: Ints
    times: Ints
    pair_requests: Ints
    pair_items: Ints
    is_target: Bools

    def select_negatives(self, count: int) -> Bools:
        """Return a mask of the pairs: each request's target, and its first `count` negatives."""
        is_negative = pd.Series(~self.is_target)
        ordinals = is_negative.groupby(self.pair_requests).cumsum().to_numpy()
        mask: Bools = self.is_target | (ordinals <= count)
        return mask

    def iter_segments(self) -> Iterator[tuple[slice, "Requests"]]:
        """Yield the requests of each `as_of`, with the range of their pairs."""
        for as_of in np.unique(self.as_of):
            start, end = np.searchsorted(self.as_of, [as_of, as_of + 1])
            pairs = slice(*np.searchsorted(self.pair_requests, [start, end]))
            yield (
                pairs,
                Requests(
                    self.users[start:end],
                    self.as_of[start:end],
                    self.times[start:end],
                    self.pair_requests[pairs] - start,
                    self.pair_items[pairs],
                    self.is_target[pairs],
                ),
            )


class Export:
    """An export directory. An open end of a sale window is NaN."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        items, users = self._read_table("items"), self._read_table("users")
        self._item_ids, self._user_ids = pd.Index(items.item_id), pd.Index(users.user_id)
        self.item_count, self.user_count = len(items), len(users)
        self.available_from = _to_seconds(items.available_from)
        self.available_until = _to_seconds(items.available_until)
        self.text_lengths: Ints = items.text.str.len().to_numpy()
        self.text_vectors: Floats = np.stack(items.text_vector).astype(np.float32)
        self.item_attributes: Floats = np.stack(items.attributes).astype(np.float32)
        self.user_attributes: Floats = np.stack(users.attributes).astype(np.float32)
        self.history = self._read_interactions("history")
        gaps = self._read_table("sale_gaps")
        self._gap_items = self._item_ids.get_indexer(gaps.item_id)
        self._gap_starts, self._gap_ends = _to_seconds(gaps.start), _to_seconds(gaps.end)

    def read_requests(self, split: str) -> tuple[Requests, pd.DataFrame]:
        """Read the requests of `split`, and the `request_id` and `item_id` of each pair."""
        table = self._read_table(f"{split}_requests")
        pairs = self._read_table(f"{split}_candidates")
        pair_requests = pd.Index(table.request_id).get_indexer(pairs.request_id)
        pair_items = self._item_ids.get_indexer(pairs.item_id)
        targets = np.full(len(table), -1)
        if "item_id" in table:
            targets = self._item_ids.get_indexer(table.item_id)
        requests = Requests(
            self._user_ids.get_indexer(table.user_id),
            _to_seconds(table.as_of).astype(np.int64),
            _to_seconds(table.timestamp).astype(np.int64),
            pair_requests,
            pair_items,
            pair_items == targets[pair_requests],
        )
        return requests, pairs

    def sample_training_requests(
        self, max_request_count: int, negative_count: int, rng: np.random.Generator
    ) -> Requests:
        """Turn the latest purchases of `train` into requests, with negatives as in evaluation.

        A user's second purchase of an item in one segment is omitted. A candidate that its user
        has bought since `as_of` is always the target, and the ranker must not learn that.
        """
        train = self._read_interactions("train")
        table = pd.DataFrame({"user": train.users, "item": train.items, "time": train.times})
        table["as_of"] = self._find_segment_starts(train.times)
        table = table.drop_duplicates(["as_of", "user", "item"])
        # The first segment has no history.
        table = table[table.as_of > train.times[0]].tail(max_request_count)
        kept_rows, candidates = [], []
        for _, user_rows in table.groupby(["as_of", "user"]):
            purchased_items = user_rows.item.to_numpy()
            for row, item, time in zip(
                user_rows.index, purchased_items, user_rows.time.to_numpy(), strict=True
            ):
                is_eligible = self._find_items_on_sale(time)
                if not is_eligible[item]:  # a purchase that precedes an inferred sale window
                    continue
                is_eligible[purchased_items] = False
                pool = np.flatnonzero(is_eligible)
                negatives = rng.choice(pool, min(negative_count, len(pool)), replace=False)
                kept_rows.append(row)
                # Shuffled, because ranking losses order tied scores by position.
                candidates.append(rng.permutation(np.append(negatives, item)))
        table = table.loc[kept_rows]
        pair_requests = np.arange(len(table)).repeat(list(map(len, candidates)))
        pair_items = np.concatenate(candidates)
        return Requests(
            table.user.to_numpy(),
            table.as_of.to_numpy(),
            table.time.to_numpy(),
            pair_requests,
            pair_items,
            pair_items == table.item.to_numpy()[pair_requests],
        )

    def _find_items_on_sale(self, time: int) -> Bools:
        is_on_sale: Bools = ~((time < self.available_from) | (time >= self.available_until))
        is_on_sale[self._gap_items[(self._gap_starts <= time) & (time < self._gap_ends)]] = False
        return is_on_sale

    def _find_segment_starts(self, times: Ints) -> Ints:
        """Return the `as_of` of each sorted time, from the validation requests' times of day."""
        as_of = self._read_table("validation_requests").as_of
        local_as_of = as_of.dt.tz_localize(None)
        offsets = (local_as_of - local_as_of.dt.normalize()).unique()
        days = pd.date_range(*pd.to_datetime(times[[0, -1]] + [-2 * DAY, DAY], unit="s").date)
        starts = pd.Series([day + offset for day in days for offset in offsets])
        starts = starts.dt.tz_localize(as_of.dt.tz, ambiguous="NaT", nonexistent="NaT").dropna()
        edges = np.sort(_to_seconds(starts)).astype(np.int64)
        return edges[np.searchsorted(edges, times, "right") - 1]

    def _read_interactions(self, name: str) -> Interactions:
        table = self._read_table(name).sort_values("timestamp", kind="stable")
        return Interactions(
            self._user_ids.get_indexer(table.user_id),
            self._item_ids.get_indexer(table.item_id),
            _to_seconds(table.timestamp).astype(np.int64),
        )

    def _read_table(self, name: str) -> pd.DataFrame:
        return pd.read_parquet(self._directory / f"{name}.parquet")


def _to_seconds(times: pd.Series) -> Floats:
    seconds: Floats = (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return seconds
