import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from benchmarks.accuracy_peer.export import DAY, HOUR, Export, Interactions, Requests
from benchmarks.accuracy_peer.features import FeatureBuilder, FirstStage, ItemSimilarity, TimeIndex
from benchmarks.accuracy_peer.metrics import compute_ndcg

TIMEZONE = "Europe/London"
START = int(pd.Timestamp("2020-03-27 10:00", tz=TIMEZONE).timestamp())  # DST starts on the 29th
AS_OF = START + 2 * DAY - HOUR
DELAY = 60
ITEM_COUNT = 6
VECTORS = np.random.default_rng(0).normal(size=(ITEM_COUNT, 3))


def to_timestamps(seconds):
    return pd.to_datetime(seconds, unit="s", utc=True).tz_convert(TIMEZONE)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Four days of purchases. Item 4 goes on sale after a day, and item 5 is off sale on day 2."""
    rng = np.random.default_rng(0)
    purchases = pd.DataFrame(
        {
            "user_id": rng.integers(8, size=200).astype(str),
            "item_id": rng.integers(ITEM_COUNT, size=200).astype(str),
            "timestamp": to_timestamps(np.sort(rng.integers(START, START + 4 * DAY, 200))),
        }
    )
    tables = {
        "train": purchases,
        "history": purchases,
        "users": {"user_id": list("012345678"), "attributes": [[]] * 9},
        "items": {
            "item_id": list("012345"),
            "text": "title",
            "available_from": to_timestamps([None] * 4 + [START + DAY, None]),
            "available_until": to_timestamps([None] * ITEM_COUNT),
            "attributes": list(VECTORS[:, :1]),
            "text_vector": list(VECTORS),
        },
        "sale_gaps": {
            "item_id": ["5"],
            "start": to_timestamps([START + DAY]),
            "end": to_timestamps([START + 2 * DAY]),
        },
        "validation_requests": {"as_of": to_timestamps([AS_OF + 5 * DAY, AS_OF + 5.5 * DAY])},
    }
    directory = tmp_path_factory.mktemp("export")
    for name, table in tables.items():
        pd.DataFrame(table).to_parquet(directory / f"{name}.parquet")
    return Export(directory)


def build_features(export, history, user, time):
    """Return the features of one request for every item, with `history` as the export's."""
    export = copy.copy(export)
    export.history = history
    first_stage = FirstStage({}, {"model": ItemSimilarity(sparse.csr_array(VECTORS @ VECTORS.T))})
    items = np.arange(ITEM_COUNT)
    request = Requests(*np.array([[user], [AS_OF], [time]]), items * 0, items, items == 0)
    return FeatureBuilder(export, DELAY, lambda _: first_stage).build_table(request)


def add_purchase(history, user, item, time):
    index = np.searchsorted(history.times, time)
    columns = zip((history.users, history.items, history.times), (user, item, time), strict=True)
    return Interactions(*(np.insert(column, index, value) for column, value in columns))


def test_build_table_reads_only_purchases_before_cutoff(export):
    time = AS_OF + 5 * HOUR
    history = export.history.select_before(time - DELAY)
    expected = build_features(export, history, 0, time)
    later = add_purchase(export.history, 0, 1, time - DELAY)
    pd.testing.assert_frame_equal(build_features(export, later, 0, time), expected)
    earlier = add_purchase(history, 0, 1, time - DELAY - 1)
    difference = build_features(export, earlier, 0, time) - expected
    assert difference.item_count_300.tolist() == [0, 1, 0, 0, 0, 0]


def test_build_table_hides_user_purchase_of_candidate_since_as_of(export):
    history = add_purchase(export.history, 8, 2, AS_OF - 1)
    features = build_features(export, add_purchase(history, 8, 1, AS_OF), 8, AS_OF + HOUR)
    assert features.repeat_count.tolist() == [0, 0, 1, 0, 0, 0]
    assert features.model_all[1] == pytest.approx(VECTORS[1] @ VECTORS[2] / 2, abs=1e-6)


def test_build_table_gives_cold_user_item_features(export):
    features = build_features(export, export.history, 8, AS_OF)
    assert (features.filter(regex="^(model|text)_") == 0).all(axis=None)
    assert features.user_latest_age.isna().all()
    assert features.item_count.sum() == (export.history.times < AS_OF).sum()


def test_score_pairs_matches_matrix_product_without_diagonal():
    profiles = np.random.default_rng(1).random((2, ITEM_COUNT))
    matrix = VECTORS @ VECTORS.T
    expected = (profiles @ (matrix - np.diag(matrix.diagonal()))).ravel()
    rows, items = np.divmod(np.arange(profiles.size), ITEM_COUNT)
    for similarity in (
        ItemSimilarity(sparse.csr_array(matrix)),
        ItemSimilarity(VECTORS, is_factorized=True),
    ):
        scores = similarity.score_pairs(sparse.csr_array(profiles), rows, items)
        np.testing.assert_allclose(scores, expected)


def test_find_ranges_matches_direct_count():
    rng = np.random.default_rng(0)
    keys, times = 2 * rng.integers(1, 4, 50), rng.integers(10, 20, 50)
    query_keys, cutoffs = np.divmod(np.arange(9 * 30), 30)
    starts, ends = TimeIndex(keys, times).find_ranges(query_keys, cutoffs)
    expected = ((keys == query_keys[:, None]) & (times < cutoffs[:, None])).sum(axis=1)
    np.testing.assert_array_equal(ends - starts, expected)


def test_sample_training_requests_uses_local_segment_starts(export):
    requests = export.sample_training_requests(1000, 3, np.random.default_rng(0))
    assert set(to_timestamps(requests.as_of).hour) == {10, 22}
    assert set((requests.times - requests.as_of) // (12 * HOUR)) == {0}


def test_sample_training_requests_excludes_off_sale_and_purchased_negatives(export):
    requests = export.sample_training_requests(1000, ITEM_COUNT, np.random.default_rng(0))
    np.testing.assert_array_equal(np.bincount(requests.pair_requests, requests.is_target), 1)
    days = (requests.times[requests.pair_requests] - START) // DAY
    assert set(days[requests.pair_items == 4]) == {1, 2, 3}
    assert set(days[requests.pair_items == 5]) == {0, 2, 3}
    pairs = np.c_[
        requests.as_of[requests.pair_requests],
        requests.users[requests.pair_requests],
        requests.pair_items,
    ]
    targets = set(map(tuple, pairs[requests.is_target]))
    assert len(targets) == len(requests.users)
    assert targets.isdisjoint(map(tuple, pairs[~requests.is_target]))


def test_select_negatives_keeps_targets_and_first_negatives():
    is_target = np.array([0, 0, 0, 1, 1, 0, 0, 0], bool)
    requests = Requests(*np.zeros((3, 2), int), np.arange(8) // 4, np.arange(8), is_target)
    assert np.flatnonzero(requests.select_negatives(2)).tolist() == [0, 1, 3, 4, 5, 6]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1] + [0] * 11, 1),
        ([1, 2, 1] + [0] * 9, (1 / np.log2(3) + 1 / np.log2(4)) / 2),
        ([0] + [1] * 9 + [0, 0], 1 / np.log2(11) / 3),
        ([0] + [1] * 11, 0),
    ],
)
def test_compute_ndcg_gives_ties_expected_value(scores, expected):
    items = np.arange(12)
    requests = Requests(*np.zeros((3, 1), int), items * 0, items, items == 0)
    assert compute_ndcg(requests, np.array(scores)) == pytest.approx(expected)
