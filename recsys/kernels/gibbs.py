"""The incremental Gibbs sampler of the biterm topic model."""

import numpy as np
from numba import njit

from recsys.arrays import Floats, Ints


@njit(cache=True, inline="always")
def _draw_uniform(seed: np.uint64, draw_index: int) -> float:
    """Return output number `draw_index` of SplitMix64, scaled to [0, 1)."""
    bits = seed + np.uint64(draw_index) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return float((bits ^ bits >> np.uint64(31)) >> np.uint64(11)) * 2.0**-53


@njit(cache=True, inline="always")
def _compute_topic_factor(token_count: float, alpha: float, beta_sum: float) -> float:
    """Return the factor of a topic's weight that all biterms share. A biterm has two tokens."""
    return (token_count / 2 + alpha) / ((token_count + beta_sum) * (token_count + beta_sum + 1))


@njit(cache=True, inline="always")
def _draw_topic(weights: Floats, group_offsets: Floats, uniform: float) -> int:
    """Sample an index in proportion to `weights`. `group_offsets` is a scratch buffer.

    It selects a group of four weights first, because a single cumulative sum would be one long
    chain of dependent additions.
    """
    total = 0.0
    for g in range(len(group_offsets)):
        group_offsets[g] = total
        total += (weights[4 * g] + weights[4 * g + 1]) + (weights[4 * g + 2] + weights[4 * g + 3])
    target = uniform * total
    group = 0
    for g in range(1, len(group_offsets)):
        group += group_offsets[g] <= target
    total = group_offsets[group]
    topic = 4 * group
    for k in range(3):
        total += weights[4 * group + k]
        topic += total <= target
    return topic


@njit(cache=True, error_model="numpy")
def sample_topics(
    counts: Floats,
    biterms: Ints,
    first_new_row: int,
    window: int,
    rejuvenation: int,
    alpha: float,
    beta: float,
    seed: np.uint64,
) -> None:
    """Assign a topic to each new biterm, updating `biterms` and `counts` in place.

    Topics are sampled from P(k) ∝ (nₖ + α)(n₁ₖ + β)(n₂ₖ + β) / ((2nₖ + Dβ)(2nₖ + Dβ + 1)).

    Args:
        counts: (D, topics) token counts.
        biterms: (n, 3) rows of (word, word, topic).
        first_new_row: The rows before this one already have a topic.
        window: Number of latest biterms that can be resampled.
        rejuvenation: Number of biterms to resample after each new one.
        alpha: Dirichlet prior on topics.
        beta: Dirichlet prior on words.
        seed: Seed of the random numbers.
    """
    word_count, topic_count = counts.shape
    token_counts = counts.sum(axis=0)
    factors = np.array([_compute_topic_factor(n, alpha, word_count * beta) for n in token_counts])
    group_offsets = np.empty((topic_count + 3) // 4)
    weights = np.zeros(4 * len(group_offsets))

    def update_counts(row: int, change: int) -> None:
        topic = biterms[row, 2]
        counts[biterms[row, 0], topic] += change
        counts[biterms[row, 1], topic] += change
        token_counts[topic] += 2 * change
        factors[topic] = _compute_topic_factor(token_counts[topic], alpha, word_count * beta)

    draw_index = 0
    for new_row in range(first_new_row, len(biterms)):
        for iteration in range(1 + rejuvenation):
            draw_index += 2
            row = new_row
            if iteration:
                row -= int(_draw_uniform(seed, draw_index) * min(window, new_row + 1))
                update_counts(row, -1)
            first_counts = counts[biterms[row, 0]]
            second_counts = counts[biterms[row, 1]]
            for k in range(topic_count):
                weights[k] = factors[k] * (first_counts[k] + beta) * (second_counts[k] + beta)
            sampled = _draw_topic(weights, group_offsets, _draw_uniform(seed, draw_index + 1))
            biterms[row, 2] = min(sampled, topic_count - 1)
            update_counts(row, 1)
