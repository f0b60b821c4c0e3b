import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from recsys.signals import Past
from recsys.signals.boew import Boew, BoewSettings, detect_emerging_words
from recsys.testing.factories import make_topical_stream
from tests.support import reference

PERIODS = st.integers(2, 9)


def compute_expected_flags(counts, hours, fp, bp):
    """Return (hours, words) flags from the reference implementation."""
    counts_by_word = [dict(enumerate(column)) for column in counts.T.tolist()]
    return [
        [reference.is_emerging(word_counts, hour, fp, bp) for word_counts in counts_by_word]
        for hour in hours
    ]


@given(PERIODS, PERIODS, st.sampled_from([2, 5, 2**30]), st.integers(0, 999))
def test_detect_emerging_words_matches_reference(fp, bp, max_count, seed):
    counts = np.random.default_rng(seed).integers(max_count, size=(30, 8), dtype=np.int32)

    actual = detect_emerging_words(counts, fp, bp)

    assert actual.tolist() == compute_expected_flags(counts, range(fp + bp, 31), fp, bp)


def test_detect_emerging_words_flags_new_and_sustained_surges():
    new_surge = [1, 1, 1, 5]
    sustained_surge = [1, 5, 4, 4]
    ended_surge = [1, 5, 2, 2]
    constant = [3, 3, 3, 3]
    counts = np.transpose([new_surge, sustained_surge, ended_surge, constant])

    assert detect_emerging_words(counts, 2, 2).tolist() == [[True, True, False, False]]


def test_boew_snapshot_covers_last_24_hours():
    stream = make_topical_stream(0)

    _, snapshot = Boew(BoewSettings(fp=3, bp=7)).step({}, Past(stream, 100))

    counts = stream.count_dictionary_words(0, 240)
    assert snapshot.T.tolist() == compute_expected_flags(counts, range(77, 101), 3, 7)
