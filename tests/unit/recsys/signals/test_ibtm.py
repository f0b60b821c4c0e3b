import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment

from recsys.signals import Past, run_signal
from recsys.signals.ibtm import (
    Ibtm,
    IbtmSettings,
    compute_topic_word_distribution,
    extract_biterms,
)
from recsys.testing.factories import MemoryStream, make_topical_stream

TRUE_TOPICS = np.arange(60)[:, None] % 6 == np.arange(6)  # (words, topics), 10 words in each


def compute_final_state(stream, end_hour=240, seed=0, **settings):
    signal = Ibtm(IbtmSettings(**settings))
    initial_state = signal.start(Past(stream, 6), seed)
    *_, (state, _) = run_signal(signal, initial_state, stream, range(6, end_hour + 1, 6))
    return state


def compute_topic_overlaps(state, true_topics):
    """Return the probability mass that each true topic shares with its matched learned topic."""
    learned_topics = compute_topic_word_distribution(state["counts"], beta=0.01)
    overlaps = np.minimum(true_topics[:, :, None] / 10, learned_topics[:, None]).sum(axis=0)
    return overlaps[linear_sum_assignment(overlaps, maximize=True)]


@pytest.mark.parametrize("seed", range(5))
def test_ibtm_recovers_true_topics(seed):
    # With exactly 6 topics the sampler often merges two. A uniform topic would overlap by 1/6.
    state = compute_final_state(make_topical_stream(seed), seed=seed, topics=10)

    assert compute_topic_overlaps(state, TRUE_TOPICS).min() > 0.75


def test_ibtm_tracks_topic_drift_only_with_short_half_life():
    stream = make_topical_stream(0, hours=960, posts=12_000)
    permutation = np.arange(60).reshape(10, 6).T.ravel()
    posts = np.where(stream.hours[:, None] < 480, stream.bits, stream.bits[:, permutation])
    drifting_stream = MemoryStream(stream.hours, posts, stream.vectors)

    def compute_mean_overlap(half_life):
        state = compute_final_state(drifting_stream, 960, topics=10, half_life=half_life)
        return compute_topic_overlaps(state, TRUE_TOPICS[permutation]).mean()

    assert compute_mean_overlap(24) > 0.8 > compute_mean_overlap(10**6)


def test_ibtm_resampling_conserves_counts():
    stream = make_topical_stream(0)

    state = compute_final_state(stream, half_life=10**6)

    biterms_per_token = stream.bits.sum(axis=1) - 1
    assert state["counts"].sum(axis=1).tolist() == (biterms_per_token @ stream.bits).tolist()
    assert state["counts"].min() >= 0


def test_extract_biterms_returns_pairs_within_each_post():
    posts = sparse.csr_array([[1, 1, 1, 0], [0, 1, 1, 0], [0, 0, 0, 1], [0, 0, 0, 0]])

    assert extract_biterms(posts).tolist() == [[0, 1], [0, 2], [1, 2], [1, 2]]
