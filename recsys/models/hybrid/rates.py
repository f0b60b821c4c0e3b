"""Smoothed accept rates from the training log, which the poster's model does not use."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Floats, Ints
from recsys.data.social_graph import CATEGORY_LEVELS, GENDER_COUNT, Impressions, SocialGraph
from recsys.models.hybrid.pairs import PairFeatures
from recsys.models.hybrid.sparse_ops import encode_one_hot
from recsys.settings import Between, Section


@dataclass(frozen=True)
class RateSettings(Section):
    """The prior of an item's accept rate: `smoothing` impressions at the overall rate."""

    name = "rate"
    smoothing: Annotated[float, Between(0.001, 10**9)] = 20.0


@dataclass(frozen=True)
class LiftSettings(Section):
    """Settings of `AcceptRateFeatures`. Every lift is smoothed toward 1.

    Attributes:
        smoothing: Pseudocount of a group's lift, in expected accepts.
        own: Pseudocount of a single user's lift, in expected accepts.
        bands: Number of quantile bins of the birth year.
    """

    name = "lift"
    smoothing: Annotated[float, Between(0.001, 10**9)] = 5.0
    own: Annotated[float, Between(0.001, 10**9)] = 1.0
    bands: Annotated[int, Between(1, 100)] = 5


def compute_accept_rates(log: Impressions, item_count: int, settings: RateSettings) -> Floats:
    """Compute the smoothed accept rate of each item."""
    accept_counts = np.bincount(log.item, weights=log.accepted, minlength=item_count)
    impression_counts = np.bincount(log.item, minlength=item_count)
    prior_accepts = settings.smoothing * log.accepted.mean()
    rates: Floats = (accept_counts + prior_accepts) / (impression_counts + settings.smoothing)
    return rates


class AcceptRateFeatures:
    """Log lifts, where a lift is the smoothed ratio of observed accepts to expected accepts.

    Users differ widely in accept rate, so an item's lift controls for the users who saw the item.
    The lifts by demographic group and by category also control for the item.
    """

    def __init__(self, graph: SocialGraph, log: Impressions, settings: LiftSettings) -> None:
        self._graph = graph
        self._band_count = settings.bands
        years = np.sort(graph.birth_year[graph.birth_year > 0])
        quantile_indices = len(years) * np.arange(1, settings.bands) // settings.bands
        self._band_edges = years[quantile_indices] if len(years) else years
        user_count = graph.unknown_user_index + 1
        item_count = len(graph.items)

        expected = np.full(len(log), log.accepted.mean())  # accept probability by impression
        expected *= _compute_lifts(log, expected, log.user, user_count, settings.own)[log.user]
        item_lifts = _compute_lifts(log, expected, log.item, item_count, 2 * settings.smoothing)
        expected *= item_lifts[log.item]
        self._item_features = {
            "accept rate": np.log(item_lifts),
            "times offered": np.log1p(np.bincount(log.item, minlength=item_count)),
        }

        group_keys = self._compute_group_keys(
            log.item, graph.birth_year[log.user], graph.gender[log.user]
        )
        key_count = item_count * GENDER_COUNT * (settings.bands + 1)
        self._group_lifts = {
            name: np.log(_compute_lifts(log, expected, keys, key_count, settings.smoothing))
            for name, keys in group_keys.items()
        }
        self._user_lifts = {
            depth: _compute_user_category_lifts(
                log, expected, graph.categories[depth - 1], user_count, settings.own
            )
            for depth in (2, CATEGORY_LEVELS)
        }

    def compute_features(self, pairs: PairFeatures) -> dict[str, Floats]:
        """Compute features of shape (pairs,), by stored weight name."""
        features = {name: values[pairs.item] for name, values in self._item_features.items()}
        group_keys = self._compute_group_keys(pairs.item, pairs.birth_year, pairs.gender)
        for name, keys in group_keys.items():
            features[name] = self._group_lifts[name][keys]
        for depth, lifts in self._user_lifts.items():
            name = f"own accept rate in the category at depth {depth}"
            features[name] = lifts[pairs.user, self._graph.categories[depth - 1, pairs.item]]
        return features

    def _compute_group_keys(self, item: Ints, birth_year: Ints, gender: Ints) -> dict[str, Ints]:
        """Compute each pair's group index, by feature name. An unknown year is an extra band."""
        known_band = np.searchsorted(self._band_edges, birth_year)
        band = np.where(birth_year > 0, known_band, self._band_count)
        band_stride = self._band_count + 1
        item = item.astype(np.int64)
        category_band = self._graph.categories[-1, item] * band_stride + band
        return {
            "accept rate by gender": item * GENDER_COUNT + gender,
            "accept rate by age": item * band_stride + band,
            "category's accept rate by age and gender": category_band * GENDER_COUNT + gender,
        }


def _compute_lifts(
    log: Impressions, expected: Floats, keys: Ints, key_count: int, smoothing: float
) -> Floats:
    """Compute (key_count,) lifts. `expected` and `keys` have one value per impression."""
    observed_accepts = np.bincount(keys, weights=log.accepted, minlength=key_count)
    expected_accepts = np.bincount(keys, weights=expected, minlength=key_count)
    lifts: Floats = (observed_accepts + smoothing) / (expected_accepts + smoothing)
    return lifts


def _compute_user_category_lifts(
    log: Impressions, expected: Floats, categories: Ints, user_count: int, smoothing: float
) -> sparse.csr_array:
    """Compute (users, categories) log lifts."""
    user_offsets = np.append(0, np.bincount(log.user, minlength=user_count).cumsum())
    # With complex values, one sparse product sums both the observed and the expected accepts.
    accepts = sparse.csr_array(
        (log.accepted + 1j * expected, log.item, user_offsets), (user_count, len(categories))
    )
    sums = accepts @ encode_one_hot(categories)
    log_lifts = np.log((sums.data.real + smoothing) / (sums.data.imag + smoothing))
    return sparse.csr_array((log_lifts, sums.indices, sums.indptr), sums.shape)
