import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from recsys.signals.graph import compute_pmi
from tests.support import reference


@given(st.lists(st.sets(st.integers(0, 7))), st.integers(1, 3), st.sampled_from([-9, 0, 0.5, 2]))
def test_compute_pmi_matches_reference(posts, min_count, phi):
    incidence = np.array([[word in post for word in range(8)] for post in posts], np.int32)

    pairs = compute_pmi(sparse.csr_array(incidence.reshape(-1, 8)), min_count)
    edges = pairs.filter_by_threshold(phi)

    actual = dict(zip(zip(edges.first, edges.second, strict=True), edges.mi, strict=True))
    expected = reference.compute_pmi(posts, min_count)
    assert actual == pytest.approx({pair: mi for pair, mi in expected.items() if mi > phi})


def test_compute_pmi_does_not_overflow_int32():
    incidence = np.zeros((200_000, 2), np.int32)
    incidence[:100_000] = 1

    assert compute_pmi(sparse.csr_array(incidence), 1).mi == pytest.approx([np.log(2)])
