"""Training batches of purchases and their negatives. Each batch is from one segment."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from recsys.arrays import Bools, Floats, Ints
from recsys.data.shop import Shop
from recsys.evaluation.candidates import NegativeSampler, list_nonempty_segments
from recsys.features.vectors import FeatureVectors


@dataclass(frozen=True)
class TrainingBatch:
    """The examples for one optimizer step.

    Attributes:
        users: (purchases,) user indices.
        times: (purchases,) Unix times.
        purchase_indices: (purchases,) rows of `TrainingSet.user_vectors`.
        candidates: (purchases, 1 + negatives) item indices. Column 0 is the purchased item.
        weights: (purchases, 1 + negatives) loss weights, 0 for padding.
    """

    segment: int
    users: Ints
    times: Ints
    purchase_indices: Ints
    candidates: Ints
    weights: Floats

    @property
    def query(self) -> tuple[int, Ints, Ints, Ints]:
        """The arguments of `Scorer.score`."""
        return self.segment, self.users, self.candidates, self.times


@dataclass(frozen=True)
class TrainingSet:
    """The training data that all trials share.

    Attributes:
        samplers: One negative sampler for each training segment that has purchases.
        user_vectors: (purchases, user_size) features of each buyer at the start of the segment.
    """

    samplers: list[NegativeSampler]
    user_vectors: Floats

    @classmethod
    def from_shop(cls, shop: Shop, features: FeatureVectors) -> "TrainingSet":
        segments = list_nonempty_segments(shop, "train")
        samplers = [NegativeSampler(shop, segment) for segment in segments]
        purchase_counts = [len(sampler.purchases) for sampler in samplers]
        train_range = shop.timeline.get_split_range("train")
        purchases = shop.purchases.select_between(*train_range)
        users = shop.select_targets(*train_range).user
        start_times = np.repeat(shop.timeline.edges[segments], purchase_counts)
        return cls(samplers, features.compute_user_features(purchases, users, start_times))

    def iter_batches(
        self, negative_count: int, batch_size: int, rng: np.random.Generator
    ) -> Iterator[TrainingBatch]:
        """Yield one shuffled epoch, with `negative_count` newly sampled negatives per purchase."""
        samples = [
            sampler.sample_with_replacement(negative_count, rng) for sampler in self.samplers
        ]
        batch_specs = []
        offset = 0
        for sample in samples:
            purchase_count = len(sample.purchases)
            batch_count = -(-purchase_count // batch_size)
            for rows in np.array_split(rng.permutation(purchase_count), batch_count):
                batch_specs.append((sample, offset, rows))
            offset += purchase_count

        # Every example has the same weight, regardless of the size of its batch.
        weight = np.float32(len(batch_specs) / sum(sample.valid_mask.sum() for sample in samples))
        for batch_index in rng.permutation(len(batch_specs)):
            sample, offset, rows = batch_specs[batch_index]
            yield TrainingBatch(
                segment=sample.segment,
                users=sample.purchases.user[rows],
                times=sample.purchases.time[rows],
                purchase_indices=offset + rows,
                candidates=sample.candidates[rows],
                weights=sample.valid_mask[rows] * weight,
            )

    def iter_candidates(
        self, negative_count: int, rng: np.random.Generator
    ) -> Iterator[tuple[int, Ints, Ints, Ints, Bools]]:
        """Yield each segment's (segment, users, candidates, times, valid mask), newly sampled."""
        for sampler in self.samplers:
            sample = sampler.sample_with_replacement(negative_count, rng)
            users, times = sample.purchases.user, sample.purchases.time
            yield sample.segment, users, sample.candidates, times, sample.valid_mask

    def get_max_batch_shape(self, negative_count: int, batch_size: int) -> tuple[int, int]:
        """Return upper bounds on the number of purchases and of distinct items in a batch."""
        max_purchases = min(batch_size, max(len(sampler.purchases) for sampler in self.samplers))
        max_pool_size = max(len(sampler.item_pool) for sampler in self.samplers)
        return max_purchases, min(max_purchases * (1 + negative_count), max_pool_size)
