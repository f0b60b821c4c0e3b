"""The deduplicated form of a snapshot that the attention layer reads."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from recsys.arrays import Array, Floats, StoredAs, zero_columns


@dataclass(frozen=True)
class AttentionKeys:
    """A matrix snapshot's distinct rows, and the log of each row's count.

    Under a softmax, n equal rows are exactly equivalent to one row with ln n added to its score,
    and many BOEW rows are duplicates. A vector snapshot is stored unchanged in `rows`.
    """

    rows: Annotated[Array, StoredAs("rows")]
    log_repeats: Annotated[Floats, StoredAs("log_repeats")]

    @classmethod
    def from_snapshot(cls, snapshot: Array) -> "AttentionKeys":
        if snapshot.ndim == 1:
            return cls(snapshot, np.zeros(0, np.float32))
        snapshot = np.ascontiguousarray(snapshot)
        row_bytes = snapshot.view(f"V{snapshot[0].nbytes}").ravel()
        _, first_indices, counts = np.unique(row_bytes, return_index=True, return_counts=True)
        return cls(snapshot[first_indices], np.log(counts).astype(np.float32))

    def compute_mean_row(self) -> Floats:
        """Return the mean row of a matrix snapshot, or a vector snapshot itself."""
        if self.rows.ndim == 1:
            return self.rows
        return np.asarray(np.average(self.rows, axis=0, weights=np.exp(self.log_repeats)))

    def remove_group(self, name: str, columns: Sequence[int]) -> "AttentionKeys":
        """Return a copy in which `columns` are zero."""
        return AttentionKeys(zero_columns(self.rows, columns), self.log_repeats)
