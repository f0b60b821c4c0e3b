"""How far a shop's stream leads or lags its demand. No model or selection reads the result."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from scipy import sparse

from backdrop.ingest.stored_stream import StoredStream
from backdrop.protocols.executor import Executor, RemoteCall
from backdrop.runs.result_schema import LeadLag
from recsys.arrays import Floats, Ints
from recsys.data.times import HOUR
from recsys.evaluation.cross_correlation import LAGS, MIN_BLOCK_COUNT, estimate_cross_correlation
from recsys.evaluation.word_deviations import compute_post_deviations, compute_purchase_deviations
from recsys.features.catalog import ShopData
from recsys.text.counts import build_count_matrix, find_word_indices
from recsys.text.encoders import normalize_rows

MIN_WORD_COUNT = 10  # of a word's posts, and of its purchases
MIN_HOURS_OF_DAY = 3  # dates with no time fall in one hour, or in two with daylight saving
NEIGHBOR_COUNT = 10
MIN_NEIGHBOR_SIMILARITY = 0.5
# Memory limits.
MAX_CANDIDATE_WORDS = 20_000
MAX_WORDS = 1000
MAX_SERIES_CELLS = 4_000_000  # hours × words
COUNT_BATCH_HOURS = 48


def measure_lead_lag(shop_data: ShopData, stream: StoredStream, executor: Executor) -> LeadLag:
    """Call `compute_lead_lag`: on a cluster in a worker, since it reads every count."""
    if not executor.is_distributed:
        return compute_lead_lag(shop_data, stream)
    results: list[LeadLag] = []
    call: RemoteCall[tuple[ShopData, StoredStream], LeadLag] = RemoteCall(
        lambda inputs: compute_lead_lag(*inputs), results.append
    )
    executor.run_calls("Correlate posts and purchases", [call], (shop_data, stream))
    return results[0]


def compute_lead_lag(shop_data: ShopData, stream: StoredStream) -> LeadLag:
    """Correlate the posts about each word with the purchases of the items whose text has it.

    It covers the hours of every period in which the posts and the purchases overlap.
    """
    shop, catalog = shop_data.shop, shop_data.catalog
    first_hour, last_hour = (shop.purchases.time[[0, -1]] // HOUR).tolist()
    stream_start, stream_end = stream.corpus.hour_range
    hours = range(max(first_hour, stream_start), min(last_hour + 1, stream_end))
    if len(hours) <= 24 * (MIN_BLOCK_COUNT - 1):
        return LeadLag(f"the posts and the purchases overlap on under {MIN_BLOCK_COUNT} days")
    purchases = shop.purchases.select_between(hours.start * HOUR, hours.stop * HOUR)
    purchases = purchases[shop.items.is_on_sale_at(purchases.item, purchases.time)]
    volume = stream.corpus.read_hourly_volume(hours.start, hours.stop)
    post_hours = volume["hour"].to_numpy()
    for name, event_hours in (("posts", post_hours), ("purchases", purchases.time // HOUR)):
        if len(np.unique(event_hours % 24)) < MIN_HOURS_OF_DAY:
            return LeadLag(f"the {name} have dates but no times of day")

    incidence = catalog.weights.sign()
    purchase_counts = np.bincount(purchases.item, minlength=len(shop.items.ids)) @ incidence
    candidates = _select_frequent(purchase_counts, MAX_CANDIDATE_WORDS)
    vocabulary, vectors = stream.load_vocabulary_vectors()
    # Neighbors come from the start of the vocabulary, which has the most posted words.
    neighbor_words = vocabulary[:MAX_CANDIDATE_WORDS]
    candidate_words = pa.array(catalog.words[candidates], pa.string())
    words = pa.concat_arrays([neighbor_words, candidate_words]).unique()
    post_counts = np.zeros(len(words))
    for counts in _iter_post_counts(stream, words, hours):
        post_counts += counts.sum(axis=0)
    columns = find_word_indices(words, candidate_words)
    support = np.minimum(post_counts[columns], purchase_counts[candidates])
    selected = _select_frequent(support, min(MAX_WORDS, MAX_SERIES_CELLS // len(hours)))
    if not len(selected):
        return LeadLag(f"no word of the items' texts has {MIN_WORD_COUNT} posts and purchases")

    pooling = _build_pooling_matrix(columns[selected], vectors[: len(neighbor_words)], post_counts)
    batches = [(counts @ pooling).toarray() for counts in _iter_post_counts(stream, words, hours)]
    post_totals = np.bincount(post_hours - hours.start, volume["posts"].to_numpy(), len(hours))
    correlation = estimate_cross_correlation(
        compute_post_deviations(np.concatenate(batches), post_totals.astype(float)),
        compute_purchase_deviations(
            shop.items, purchases, incidence[:, candidates[selected]], hours
        ),
        word_weights=np.sqrt(support[selected]),
    )
    return LeadLag(
        words=len(selected),
        lags=LAGS.tolist(),
        correlations=correlation.values.tolist(),
        threshold=correlation.threshold,
        peak=correlation.peak,
    )


def _select_frequent(counts: Floats, max_count: int) -> Ints:
    """Return the indices of up to `max_count` largest `counts` of at least `MIN_WORD_COUNT`."""
    indices = np.argsort(-counts, kind="stable")[:max_count]
    return np.asarray(indices[counts[indices] >= MIN_WORD_COUNT])


def _iter_post_counts(
    stream: StoredStream, words: pa.Array, hours: range
) -> Iterator[sparse.csr_array]:
    """Yield (hours, words) counts for consecutive batches of `hours`."""
    for start in hours[::COUNT_BATCH_HOURS]:
        end = min(start + COUNT_BATCH_HOURS, hours.stop)
        yield build_count_matrix(stream.corpus.read_word_counts(start, end), words, start, end)


def _build_pooling_matrix(targets: Ints, vectors: Floats, post_counts: Floats) -> sparse.csr_array:
    """Return (words, targets) weights that add to each target word the mean of its neighbors.

    Posts about a storm may name no umbrella, so a word's own posts can miss what moves its demand.
    Each word is scaled to unit Poisson variance.

    Args:
        targets: Indices of words.
        vectors: The vectors of the first words. The other words have and are no neighbors.
        post_counts: (words,) the number of posts that contain each word.
    """
    unit_vectors = normalize_rows(vectors)
    unit_vectors[post_counts[: len(vectors)] < MIN_WORD_COUNT] = 0
    weights = sparse.lil_array((len(targets), len(post_counts)))
    for row, target in enumerate(targets):
        if target < len(vectors):
            similarities = unit_vectors @ unit_vectors[target]
            similarities[target] = 0
            similar = np.flatnonzero(similarities >= MIN_NEIGHBOR_SIMILARITY)
            neighbors = similar[np.argsort(-similarities[similar], kind="stable")[:NEIGHBOR_COUNT]]
            weights[row, neighbors] = similarities[neighbors] / max(len(neighbors), 1)
        weights[row, target] = 1
    return sparse.csr_array((weights.tocsr() / np.sqrt(post_counts.clip(1))).T)
