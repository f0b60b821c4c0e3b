import math
from collections import Counter
from itertools import product

import numpy as np
import pytest

from recsys.kernels.gibbs import sample_topics

WORD_COUNT = 4
ALPHA = 0.5
BETA = 0.3
SAMPLE_COUNT = 20_000


def compute_joint_probability(biterms, topics, topic_count):
    """Return P(biterms, topics) up to a constant, with θ and φ integrated out."""
    log_probability = 0
    for k in range(topic_count):
        members = [biterm for biterm, topic in zip(biterms, topics, strict=True) if topic == k]
        token_counts = Counter(word for biterm in members for word in biterm)
        log_probability += math.lgamma(len(members) + ALPHA)
        log_probability -= math.lgamma(2 * len(members) + WORD_COUNT * BETA)
        log_probability += sum(math.lgamma(token_counts[word] + BETA) for word in range(WORD_COUNT))
    return math.exp(log_probability)


@pytest.mark.parametrize(("topic_count", "biterm_count"), [(2, 4), (6, 2)])
def test_sample_topics_matches_exact_posterior(topic_count, biterm_count):
    biterms = [(0, 1), (0, 1), (1, 2), (2, 3)][:biterm_count]

    frequencies = Counter()
    for seed in np.random.default_rng(0).integers(2**63, size=SAMPLE_COUNT, dtype=np.uint64):
        rows = np.array([(*biterm, 0) for biterm in biterms], np.int32)
        sample_topics(np.zeros((WORD_COUNT, topic_count)), rows, 0, 4, 60, ALPHA, BETA, seed)
        frequencies[tuple(rows[:, 2])] += 1 / SAMPLE_COUNT

    joint = {
        topics: compute_joint_probability(biterms, topics, topic_count)
        for topics in product(range(topic_count), repeat=biterm_count)
    }
    expected = {topics: value / sum(joint.values()) for topics, value in joint.items()}
    assert frequencies == pytest.approx(expected, abs=0.01)
