"""The description of a follow dataset that `prepare` prints."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from backdrop.protocols.task_data import SummaryTable
from recsys.data.social_graph import FollowDataset
from recsys.data.times import format_time
from recsys.io.follows.files import LABELED_TEST_LOG, SOLUTION, TEST_LOG, TRAIN_LOG, FollowFiles
from recsys.io.follows.loading import LoadStatistics
from recsys.io.follows.reading import read_contest_file
from recsys.models.hybrid.mining import FrequentItemsets
from recsys.models.hybrid.taxonomy import USER_CLASSES, UserSettings, classify_users


def describe_splits(dataset: FollowDataset, user_settings: UserSettings) -> SummaryTable:
    classes = classify_users(dataset.graph, user_settings)
    rows = []
    for name, impressions in dataset.get_splits().items():
        user_counts = np.bincount(
            classes[impressions.get_unique_users()], minlength=len(USER_CLASSES)
        )
        counts = [len(impressions), impressions.accepted.sum(), *user_counts]
        rows.append([name, *(f"{count:,}" for count in counts)])
    header = ["split", "offers", "accepted", *(f"{name} users" for name in USER_CLASSES)]
    return SummaryTable(header, rows, range(1, len(header)))


def describe_loading(statistics: LoadStatistics) -> Iterator[str]:
    if statistics.validation_start_time is None:
        yield "Validation: pairs sampled at random, because the log has no timestamps"
    else:
        start_time = format_time(statistics.validation_start_time, "UTC")
        yield f"Validation: pairs last offered from {start_time}"
    for file, counts_by_reason in statistics.dropped_counts.items():
        for reason, count in counts_by_reason.items():
            yield f"Rows dropped from {file}: {count:,} ({reason})"


def describe_keyword_sets(itemsets: FrequentItemsets, support: float) -> str:
    counts_by_size = Counter(itemsets.sizes.tolist())
    counts_text = (
        ", ".join(f"{counts_by_size[size]:,} of {size}" for size in sorted(counts_by_size))
        or "none"
    )
    return f"Keyword sets with a support of {support:g}: {counts_text}"


def count_kept_rows(
    files: FollowFiles, dataset: FollowDataset, statistics: LoadStatistics
) -> dict[str, int]:
    """Return the number of kept rows of each file. For the solution it counts accepted offers."""
    known_counts = {
        TRAIN_LOG: len(dataset.log),
        LABELED_TEST_LOG: len(dataset.test),
        TEST_LOG: len(dataset.test),
        SOLUTION: int(dataset.test.accepted.sum()),
        "user_sns": dataset.graph.follows.nnz,
    }
    kept_counts = {}
    for name in files:
        if name in known_counts:
            kept_counts[name] = known_counts[name]
        else:  # the graph doesn't record these files' row counts
            dropped_count = sum(statistics.dropped_counts.get(name, {}).values())
            kept_counts[name] = len(read_contest_file(files, name)) - dropped_count
    return kept_counts
