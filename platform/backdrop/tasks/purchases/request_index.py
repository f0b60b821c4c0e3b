"""Ids for a split's requests, and the alignment of an external model's scores with them."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from backdrop.config.formatting import format_count
from backdrop.storage import hash_values
from backdrop.tasks.purchases.evaluation import PeriodEvaluation
from recsys.arrays import Bools, Floats, Ints
from recsys.errors import DataError, format_truncated
from recsys.evaluation.candidates import CandidateBatch

ID_HASH_LENGTH = 16  # hexadecimal digits


@dataclass(frozen=True)
class RequestIndex:
    """The requests of `evaluation`, in the order of its prediction table."""

    evaluation: PeriodEvaluation

    @cached_property
    def candidate_hashes(self) -> list[str]:
        """A hash of each request's candidate ids, which doesn't depend on which was purchased."""
        item_ids = self.evaluation.shop.items.ids
        item_hashes = np.array([hash_values(item_id) for item_id in item_ids], dtype=bytes)
        return [
            hashlib.sha256(item_hashes[items[is_valid]].tobytes()).hexdigest()
            for candidates in (batch.sorted_candidates for batch in self.evaluation.requests)
            for items, is_valid in zip(candidates.items, candidates.valid_mask, strict=True)
        ]

    @cached_property
    def requests(self) -> pa.Table:
        """Each request's `request_id`, `user_id`, `as_of`, `timestamp` and purchased `item_id`.

        An id is a hash of the user, the time and the candidates. It therefore reveals nothing
        else, and two runs share it only if they share the request.
        """
        evaluation = self.evaluation
        shop = evaluation.shop
        purchases = [batch.purchases for batch in evaluation.requests]
        user_ids = shop.user_ids[np.concatenate([rows.user for rows in purchases])]
        item_ids = shop.items.ids[np.concatenate([rows.item for rows in purchases])]
        segments = [batch.segment for batch in evaluation.requests]
        cutoffs = shop.timeline.edges[segments].repeat(list(map(len, purchases)))
        times = np.concatenate([rows.time for rows in purchases])
        time_type = pa.timestamp("s", evaluation.timezone)
        occurrences: Counter[tuple[str, int, str]] = Counter()
        request_ids = []
        for key in zip(user_ids, times.tolist(), self.candidate_hashes, strict=True):
            occurrences[key] += 1
            request_hash = hash_values(key, occurrences[key])[:ID_HASH_LENGTH]
            request_ids.append(f"{evaluation.split}-{request_hash}")
        return pa.table(
            {
                "request_id": request_ids,
                "user_id": user_ids,
                "as_of": pa.array(cutoffs, time_type),
                "timestamp": pa.array(times, time_type),
                "item_id": item_ids,
            }
        )

    def iter_candidate_tables(self) -> Iterator[pa.Table]:
        """Yield `request_id` and `item_id`, sorted by both within each `as_of`."""
        request_indices, items = np.divmod(self._pair_keys, len(self._item_ids))
        cutoffs = self.requests["as_of"].to_numpy()[request_indices]
        for rows in np.split(np.arange(len(items)), np.unique(cutoffs, return_index=True)[1][1:]):
            yield pa.table(
                {
                    "request_id": self.requests["request_id"].take(request_indices[rows]),
                    "item_id": self._item_ids.take(items[rows]),
                }
            ).sort_by("request_id")  # stable, so the items stay in the order of their ids

    def evaluate_scores(self, scores: pa.Table) -> dict[int, pa.Table]:
        """Evaluate as `ExternalScoresTask.evaluate_scores` does."""
        pair_indices = self._find_pairs(scores)
        seeds = scores["seed"].to_numpy()
        values = scores["score"].to_numpy()
        distinct_seeds = np.unique(seeds).tolist()
        predictions = {}
        for seed in distinct_seeds:
            is_selected = seeds == seed
            seed_label = f" with seed {seed}" if len(distinct_seeds) > 1 else ""
            self._check_one_score_per_pair(pair_indices[is_selected], seed_label)
            pair_scores = np.empty(len(self._pair_keys))
            pair_scores[pair_indices[is_selected]] = values[is_selected]
            predictions[seed] = self.evaluation.tabulate_scores(self._split_scores(pair_scores))
        return predictions

    @cached_property
    def _item_ids(self) -> pa.Array:
        return pa.array(self.evaluation.shop.items.ids, pa.string())

    @cached_property
    def _pair_keys(self) -> Ints:
        """`request index * item count + item index` for each candidate, in ascending order."""
        candidates = [batch.sorted_candidates for batch in self.evaluation.requests]
        items = np.concatenate([rows.items[rows.valid_mask] for rows in candidates])
        counts = np.concatenate([rows.valid_mask.sum(axis=1) for rows in candidates])
        keys: Ints = np.arange(len(counts)).repeat(counts) * len(self._item_ids) + items
        return keys

    def _find_pairs(self, scores: pa.Table) -> Ints:
        """Return the index in `_pair_keys` of each row of `scores`."""

        def find_indices(name: str, known_ids: pa.Array | pa.ChunkedArray) -> Ints:
            indices: Ints = pc.index_in(scores[name], known_ids).fill_null(-1).to_numpy()
            return indices.astype(np.int64)

        def reject_rows(is_invalid: Bools, problem: str) -> None:
            if is_invalid.any():
                row = scores.slice(int(is_invalid.argmax()), 1).to_pylist()[0]
                raise DataError(
                    f"{is_invalid.sum():,} of {len(scores):,} rows of scores have {problem}, such "
                    f"as {_format_pair(row['request_id'], row['item_id'])}. Score exactly the rows "
                    "of test_candidates.parquet, which `evaluate --export` writes for this run"
                )

        request_indices = find_indices("request_id", self.requests["request_id"])
        reject_rows(request_indices < 0, "a request_id that is not a test request of this run")
        items = find_indices("item_id", self._item_ids)
        reject_rows(items < 0, "an item_id that is not in this run")
        keys = request_indices * len(self._item_ids) + items
        indices: Ints = np.searchsorted(self._pair_keys, keys).clip(max=len(self._pair_keys) - 1)
        reject_rows(self._pair_keys[indices] != keys, "an item_id that is not a candidate")
        return indices

    def _check_one_score_per_pair(self, pair_indices: Ints, seed_label: str) -> None:
        counts = np.bincount(pair_indices, minlength=len(self._pair_keys))
        for is_invalid, problem, remedy in (
            (counts > 1, "more than one score", "Keep one row each, or add a seed column"),
            (counts == 0, "no score", "Give a low finite score to an item that the model omits"),
        ):
            if is_invalid.any():
                key = self._pair_keys[is_invalid.argmax()]
                request_index, item = divmod(int(key), len(self._item_ids))
                request_id = self.requests["request_id"][request_index].as_py()
                raise DataError(
                    f"there is {problem}{seed_label} for {is_invalid.sum():,} of "
                    f"{format_count(len(counts), 'candidate')}, such as "
                    f"{_format_pair(request_id, self._item_ids[item].as_py())}. {remedy}"
                )

    def _split_scores(self, pair_scores: Floats) -> Iterator[tuple[CandidateBatch, Floats]]:
        """Yield each batch with its (requests, candidates) scores. Padding gets 0."""
        start = 0
        for batch in self.evaluation.requests:
            valid_mask = batch.sorted_candidates.valid_mask
            end = start + int(valid_mask.sum())
            batch_scores = np.zeros(valid_mask.shape)
            batch_scores[valid_mask] = pair_scores[start:end]
            yield batch, batch_scores
            start = end


def _format_pair(request_id: str, item_id: str) -> str:
    return f"request_id {format_truncated(request_id)} with item_id {format_truncated(item_id)}"
