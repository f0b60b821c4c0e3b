"""The incremental biterm topic model (section 5.5; Cheng, Yan, Lan and Guo, 2014).

A biterm is a pair of words from one post. The state holds `counts`, (D, K) token counts by word
and topic, and `queue`, the latest biterms as (word, word, topic) rows, which can be resampled.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar

import numpy as np
from scipy import sparse

from recsys.arrays import Array, Floats, Ints
from recsys.settings import Between, Section
from recsys.signals.base import State, StreamSignal, create_step_rng
from recsys.signals.history import Past


@dataclass(frozen=True)
class IbtmSettings(Section):
    """After each new biterm, `rejuvenation` of the last `queue` biterms are resampled.

    Counts halve every `half_life` hours, so that the topics track the stream.
    """

    name = "ibtm"
    costly = True
    topics: Annotated[int, Between(2, 512)] = 20
    rejuvenation: Annotated[int, Between(0, 1000)] = 5
    queue: Annotated[int, Between(1, 10**7)] = 50_000
    half_life: Annotated[float, Between(1, 10**6)] = 168.0
    alpha: Annotated[float, Between(1e-6, 1000)] = 2.5
    beta: Annotated[float, Between(1e-6, 1000)] = 0.01


def extract_biterms(posts: sparse.csr_array) -> Ints:
    """Return every word pair of every post as (n, 2) rows, independent of the order of posts."""
    from recsys.kernels.cooccurrence import count_cooccurrences  # loads numba

    pair_counts = count_cooccurrences(posts).tocoo()
    return np.repeat(np.column_stack(pair_counts.coords), pair_counts.data, axis=0)


def compute_topic_word_distribution(counts: Floats, beta: float) -> Floats:
    """Return φ, (D, K). Each column is a topic's distribution over words."""
    phi: Floats = counts + beta
    phi /= phi.sum(axis=0)
    return phi


@dataclass(frozen=True)
class Ibtm(StreamSignal):
    """Snapshots are (D, K) values of ln(1 + D·φ). Raw φ is too small to affect attention scores."""

    summary: ClassVar[str] = "the topics of a biterm model that follows the stream"
    version: ClassVar[int] = 2
    stateful: ClassVar[bool] = True
    settings: IbtmSettings

    def start(self, past: Past, seed: int) -> State:
        """Return an empty model whose first step reads the preceding segment."""
        return {
            "counts": np.zeros((len(past.vectors), self.settings.topics)),
            "queue": np.zeros((0, 3), np.int32),
            "hour": np.array(past.hour - past.hours_in(1)),
            "seed": np.array(seed),
        }

    def step(self, state: State, past: Past) -> tuple[State, Array]:
        from recsys.kernels.gibbs import sample_topics  # loads numba

        settings = self.settings
        rng = create_step_rng(state, past)
        elapsed_hours = past.hour - int(state["hour"])
        decay = 0.5 ** (elapsed_hours / settings.half_life)
        counts, old_rows = _decay_counts(state["counts"], state["queue"], decay)
        biterms = extract_biterms(past.posts(elapsed_hours))
        shuffled = biterms.take(rng.permutation(len(biterms)), axis=0)
        new_rows = np.pad(shuffled, ((0, 0), (0, 1)))  # adds the topic column
        queue = np.concatenate([old_rows, new_rows], dtype=np.int32)
        sample_topics(
            counts, queue, len(old_rows), settings.queue, settings.rejuvenation,
            settings.alpha, settings.beta, rng.integers(2**63, dtype=np.uint64),
        )  # fmt: skip
        updates = {"counts": counts, "queue": queue[-settings.queue :], "hour": np.array(past.hour)}
        snapshot = np.log1p(len(counts) * compute_topic_word_distribution(counts, settings.beta))
        return state | updates, snapshot.astype(np.float32)


def _decay_counts(counts: Floats, queue: Ints, decay: float) -> tuple[Floats, Ints]:
    """Return `counts` and `queue`, each reduced to the fraction `decay`.

    Queued biterms keep a weight of 1, which resampling subtracts. The queue therefore drops its
    oldest rows; otherwise nothing would decay on a low-volume stream.
    """
    queue = queue[int(len(queue) * (1 - decay)) :]
    flat_indices = queue[:, :2].astype(np.int64) * counts.shape[1] + queue[:, 2:]
    queued_counts = np.bincount(flat_indices.ravel(), minlength=counts.size).reshape(counts.shape)
    return queued_counts + (counts - queued_counts).clip(0) * decay, queue
