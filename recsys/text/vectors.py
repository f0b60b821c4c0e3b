"""Word vectors: a low-rank factorization of positive pointwise mutual information (PMI)."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Floats
from recsys.settings import Between, Section

CONTEXT_SMOOTHING = 0.75
POWER_ITERATIONS = 2
OVERSAMPLING = 16
MIN_BLOCK_NONZEROS = 4_000_000
PMI_BATCH_ROWS = 256


@dataclass(frozen=True)
class VocabSettings(Section):
    """The dictionary, whose D words are the rows of matrix snapshots."""

    name = "vocab"
    size: Annotated[int, Between(1, 200_000)] = 10_000
    min_count: Annotated[int, Between(1, 10**9)] = 5


@dataclass(frozen=True)
class VectorSettings(Section):
    """Vectors cover the dictionary, the `words` most posted words and the training items' words.

    If `file` is set, they are read from that word2vec file instead, and `size` is ignored. A
    pretrained encoder's embeddings, and the items' own, are projected to `size` dimensions.
    """

    name = "vectors"
    paths = ("file",)
    size: Annotated[int, Between(2, 1024)] = 128
    words: Annotated[int, Between(0, 200_000)] = 20_000
    file: str | None = None


def fit_word_vectors(blocks: Iterable[sparse.csr_array], size: int) -> Floats:
    """Return (words, size) unit vectors from row blocks of a (texts, words) incidence matrix X.

    Two words are each other's context when they share a text. A word is also its own context, so
    that a word that never co-occurs with another still gets a vector.
    """
    from recsys.kernels.cooccurrence import count_cooccurrences  # loads numba

    upper: sparse.csr_array = 0
    diagonal = row_sums = np.zeros((), np.int64)
    for block in _merge_blocks(blocks):
        upper += count_cooccurrences(block)
        diagonal = diagonal + block.sum(axis=0)
        row_sums = row_sums + block.sum(axis=1) @ block
    # XᵀX stays in three parts: the pairs may take a gigabyte, and adding the parts would copy it.
    parts = [upper.T.tocsr(), sparse.diags_array(diagonal, dtype=np.int32, format="csr"), upper]
    for part in parts:
        _convert_to_positive_pmi(part, row_sums.astype(np.float64))
    vectors = np.zeros((len(row_sums), size), np.float32)
    factors = _compute_truncated_svd(parts, size)
    vectors[:, : factors.shape[1]] = factors
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors


def _merge_blocks(blocks: Iterable[sparse.csr_array]) -> Iterator[sparse.csr_array]:
    """Yield fewer, larger blocks, because adding a block's pairs copies all earlier pairs."""
    pending: list[sparse.csr_array] = []
    for block in blocks:
        if sum(matrix.nnz for matrix in pending) >= MIN_BLOCK_NONZEROS:
            yield sparse.vstack(pending, "csr")
            pending = []
        pending.append(block)
    yield sparse.vstack(pending, "csr")


def _convert_to_positive_pmi(counts: sparse.csr_array, row_sums: Floats) -> None:
    """Overwrite int32 `counts` with float32 positive PMI, in batches of rows to bound memory."""
    context_weights = row_sums**CONTEXT_SMOOTHING
    pmi = counts.data.view(np.float32)
    for start in range(0, len(row_sums), PMI_BATCH_ROWS):
        indptr = counts.indptr[start : start + PMI_BATCH_ROWS + 1]
        entries = slice(indptr[0], indptr[-1])
        entry_row_sums = np.repeat(row_sums[start : start + PMI_BATCH_ROWS], np.diff(indptr))
        expected = entry_row_sums * context_weights[counts.indices[entries]]
        pmi[entries] = np.log(counts.data[entries] * context_weights.sum() / expected).clip(0)
    counts.data = pmi
    counts.eliminate_zeros()


def _compute_truncated_svd(parts: Sequence[sparse.csr_array], rank: int) -> Floats:
    """Return U·√S of the sum of `parts`, by randomized subspace iteration with a fixed seed."""

    def multiply_by(basis: Floats, transposed: bool = False) -> Floats:
        return np.asarray(sum((part.T if transposed else part) @ basis for part in parts))

    shape = (parts[0].shape[1], rank + OVERSAMPLING)
    basis = np.random.default_rng(0).standard_normal(shape, np.float32)
    basis = np.linalg.qr(multiply_by(basis)).Q
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(multiply_by(multiply_by(basis, transposed=True))).Q
    projected = multiply_by(basis, transposed=True)
    _, singular_values, rotation = np.linalg.svd(projected, full_matrices=False)
    factors: Floats = (basis @ rotation.T * np.sqrt(singular_values))[:, :rank]
    return factors
