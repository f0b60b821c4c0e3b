"""Loading of the KDD Cup 2012 logs into splits that share no (user, item) pair."""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Bools, Ints, find_sorted_indices
from recsys.data.social_graph import FollowDataset, Impressions, SocialGraph
from recsys.data.times import MAX_TIMESTAMP
from recsys.errors import DataError, InputError
from recsys.io.follows.accounts import (
    DroppedRowCounts,
    find_indices,
    load_social_graph,
    split_lists,
)
from recsys.io.follows.files import LABELED_TEST_LOG, SOLUTION, TEST_LOG, TRAIN_LOG, FollowFiles
from recsys.io.follows.reading import parse_integers, read_contest_file
from recsys.settings import Between, Section

TEST_OVERLAP_REASON = "the pair is also in the test set"
_REPEATED_PAIR_REASON = "repeats of a pair"


@dataclass(frozen=True)
class SplitSettings(Section):
    """Split settings. `validation` is the fraction of the training log's pairs that is held out."""

    name = "split"
    validation: Annotated[float, Between(0.01, 0.9)] = 0.2


@dataclass(frozen=True)
class LoadStatistics:
    """Metadata from `load_follow_dataset`. Times are in Unix seconds.

    Attributes:
        dropped_counts: Number of dropped rows, by file name and then by reason.
        training_end_time: One second after the training log's last time, or 0 if it has no times.
        validation_start_time: The earliest time of a validation pair. None if all times are equal.
    """

    dropped_counts: dict[str, dict[str, int]]
    training_end_time: int
    validation_start_time: int | None


@dataclass(frozen=True)
class _AggregatedPairs:
    """A log grouped by (user, item) pair, as parallel arrays."""

    codes: Ints  # sorted; see `_encode_pairs`
    accepted: Bools  # whether any row of the pair was accepted
    last_time: Ints
    row_counts: Ints

    def to_impressions(self, graph: SocialGraph, rows: Bools | slice = slice(None)) -> Impressions:
        users, items = np.divmod(self.codes[rows], len(graph.items))
        return Impressions(users.astype(np.int32), items.astype(np.int32), self.accepted[rows])


def load_follow_dataset(
    files: FollowFiles, split: SplitSettings, seed: int
) -> tuple[FollowDataset, LoadStatistics]:
    """Read all files, remove the test pairs from the training log, and hold out its latest pairs.

    Args:
        files: The result of `find_files`.
        split: The size of the validation split.
        seed: Breaks ties between pairs with equal times when selecting the validation split.

    Raises:
        DataError: If a file is invalid, or a split lacks accepted or rejected impressions.
    """
    dropped_counts: DroppedRowCounts = Counter()
    test_name = LABELED_TEST_LOG if LABELED_TEST_LOG in files else TEST_LOG
    logs = {name: _read_log(files, name) for name in (TRAIN_LOG, test_name)}
    graph = load_social_graph(files, [log["user"] for log in logs.values()], dropped_counts)
    # Popping frees each raw log as soon as it is aggregated.
    train = _aggregate_pairs(files, TRAIN_LOG, logs.pop(TRAIN_LOG), graph, dropped_counts)
    test = _aggregate_pairs(files, test_name, logs.pop(test_name), graph, dropped_counts)
    if SOLUTION in files:
        test.accepted[:] = _read_solution_labels(files, graph, test.codes, dropped_counts)

    is_kept = ~_is_in_sorted(train.codes, test.codes)
    dropped_counts[TRAIN_LOG, TEST_OVERLAP_REASON] = int(train.row_counts[~is_kept].sum())
    dropped_counts[TRAIN_LOG, _REPEATED_PAIR_REASON] = int((train.row_counts[is_kept] - 1).sum())
    dropped_counts[test_name, _REPEATED_PAIR_REASON] = int((test.row_counts - 1).sum())
    if not is_kept.any():
        raise DataError(f"every pair of {files[TRAIN_LOG]} is also in the test set")

    times = train.last_time[is_kept]
    held_out = _select_latest(times, split.validation, seed)
    dataset = FollowDataset(
        graph, train.to_impressions(graph, is_kept), held_out, test.to_impressions(graph)
    )
    _validate_labels(dataset, files, test_name)
    statistics = LoadStatistics(
        dropped_counts=_group_by_file(dropped_counts),
        training_end_time=int(times.max()) + 1 if times.any() else 0,
        validation_start_time=int(times[held_out].min()) if times.min() < times.max() else None,
    )
    return dataset, statistics


def _validate_labels(dataset: FollowDataset, files: FollowFiles, test_name: str) -> None:
    for split_name, impressions in dataset.get_splits().items():
        accepted_count = impressions.accepted.sum()
        if not 0 < accepted_count < len(impressions):
            file = files[test_name if split_name == "test" else TRAIN_LOG]
            raise DataError(
                f"the {split_name} split, from {file}, needs both accepted and rejected "
                f"impressions: {accepted_count:,} of its {len(impressions):,} are accepted"
            )


def _group_by_file(dropped_counts: DroppedRowCounts) -> dict[str, dict[str, int]]:
    counts_by_file: dict[str, dict[str, int]] = {}
    for (name, reason), row_count in dropped_counts.items():
        if row_count > 0:
            counts_by_file.setdefault(name, {})[reason] = row_count
    return counts_by_file


def _select_latest(times: Ints, fraction: float, seed: int) -> Bools:
    """Return a mask of the latest `fraction` of `times`, breaking ties at random.

    In a log without times, all values are 0, so the whole selection is random.
    """
    count = math.ceil(fraction * len(times))
    cutoff_time = np.partition(times, -count)[-count]
    is_selected: Bools = times > cutoff_time
    tied_indices = np.flatnonzero(times == cutoff_time)
    rng = np.random.default_rng(seed)
    is_selected[rng.choice(tied_indices, count - is_selected.sum(), replace=False)] = True
    return is_selected


def _read_log(files: FollowFiles, name: str) -> pa.Table:
    log = read_contest_file(files, name)
    allowed_results = {-1, 0, 1} if name == TEST_LOG else {-1, 1}
    invalid_results = set(pc.unique(log["result"]).to_pylist()) - allowed_results
    if invalid_results:
        raise DataError(
            f"{files[name]}: result must be 1 (accepted) or -1, not {min(invalid_results)}"
        )
    for time in pc.min_max(log["time"]).as_py().values():
        if not 0 <= time < MAX_TIMESTAMP:
            raise DataError(f"{files[name]}: time must be in seconds since 1970, or 0, not {time}")
    return log


def _aggregate_pairs(
    files: FollowFiles,
    name: str,
    log: pa.Table,
    graph: SocialGraph,
    dropped_counts: DroppedRowCounts,
) -> _AggregatedPairs:
    """Group `log` by pair, dropping the rows with an unknown item."""
    codes = _encode_pairs(graph, log["user"], log["item"])
    unknown_count = int((codes < 0).sum())
    dropped_counts[name, "unknown item"] = unknown_count
    if unknown_count > len(log) / 2:
        raise DataError(
            f"{unknown_count:,} of the {len(log):,} rows of {files[name]} have an item that is "
            f"not in {files['item'].name}, such as {log['item'][codes.argmin()]}"
        )
    order = np.argsort(codes)[unknown_count:]
    codes = codes[order]
    pair_offsets = np.flatnonzero(np.diff(codes, prepend=-1))
    max_results = np.maximum.reduceat(log["result"].to_numpy()[order], pair_offsets)
    last_times = np.maximum.reduceat(log["time"].to_numpy()[order], pair_offsets)
    row_counts = np.diff(pair_offsets, append=len(codes))
    return _AggregatedPairs(codes[pair_offsets], max_results > 0, last_times, row_counts)


def _read_solution_labels(
    files: FollowFiles, graph: SocialGraph, test_codes: Ints, dropped_counts: DroppedRowCounts
) -> Bools:
    """Return whether each test pair was accepted, on the public or the private leaderboard."""
    solution = read_contest_file(files, SOLUTION)
    user_ids = graph.ids[np.unique(test_codes // len(graph.items))]
    missing_ids = np.setdiff1d(user_ids, solution["user"])
    if len(missing_ids):
        raise DataError(
            f"{files[SOLUTION]} has no row for {len(missing_ids):,} of the test log's "
            f"{len(user_ids):,} users, such as {missing_ids[0]}: check that it is not truncated"
        )
    rows, item_texts = split_lists(solution["items"], " ")
    try:
        item_ids = parse_integers(item_texts, "an item")
    except InputError as error:
        raise DataError(f"{files[SOLUTION]}: {error}") from None
    accepted_codes = _encode_pairs(graph, solution["user"].take(rows), item_ids)
    unmatched_count = int((~_is_in_sorted(accepted_codes, test_codes)).sum())
    dropped_counts[SOLUTION, "the item wasn't offered"] = unmatched_count
    return np.isin(test_codes, accepted_codes)


def _encode_pairs(graph: SocialGraph, user_ids: pa.Array, item_ids: pa.Array) -> Ints:
    """Encode pairs as integers that sort by user and then item. An unknown id gives a code < 0."""
    users = find_indices(graph.ids, user_ids)
    items = find_indices(graph.item_ids, item_ids)
    return np.where(items < 0, -1, users.astype(np.int64) * len(graph.items) + items)


def _is_in_sorted(codes: Ints, sorted_codes: Ints) -> Bools:
    return find_sorted_indices(sorted_codes, codes) < len(sorted_codes)
