import numpy as np
from scipy import sparse

from recsys.testing.factories import make_topical_stream
from recsys.text.vectors import fit_word_vectors


def test_fit_word_vectors_clusters_words_by_topic():
    posts = sparse.csr_array(make_topical_stream(0).bits.astype(np.int32))

    vectors = fit_word_vectors([posts[:1000], posts[1000:]], size=8)

    neighbors = np.argsort(-vectors @ vectors.T, axis=1)[:, :10]
    assert (neighbors % 6 == np.arange(60)[:, None] % 6).all()
    np.testing.assert_array_equal(vectors, fit_word_vectors([posts], size=8))


def test_fit_word_vectors_gives_isolated_words_orthogonal_vectors():
    vectors = fit_word_vectors([sparse.eye_array(3, dtype=np.int32, format="csr")], size=16)

    np.testing.assert_allclose(vectors @ vectors.T, np.eye(3), atol=1e-5)


def test_fit_word_vectors_matches_dense_svd_with_small_batches(monkeypatch):
    monkeypatch.setattr("recsys.text.vectors.MIN_BLOCK_NONZEROS", 500)
    monkeypatch.setattr("recsys.text.vectors.PMI_BATCH_ROWS", 7)
    incidence = make_topical_stream(0).bits.astype(np.int32)

    actual = fit_word_vectors(map(sparse.csr_array, np.split(incidence, 30)), size=60)

    pair_counts = incidence.T @ incidence
    row_sums = pair_counts.sum(axis=1)
    ratios = pair_counts * (row_sums**0.75).sum() / np.outer(row_sums, row_sums**0.75)
    left_vectors, singular_values, _ = np.linalg.svd(np.log(ratios.clip(1)))
    expected = left_vectors * np.sqrt(singular_values)
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    np.testing.assert_allclose(actual @ actual.T, expected @ expected.T, atol=1e-4)
