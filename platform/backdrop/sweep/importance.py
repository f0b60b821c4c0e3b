"""Estimates which searched keys determine the score, and omits those that chance could explain."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from recsys.arrays import Array, Floats
from recsys.settings import SettingValue

MIN_TRIAL_COUNT = 20
MIN_VARIANCE_SHARE = 0.05
SIGNIFICANCE_LEVEL = 0.05  # for all keys together, by Bonferroni's correction
SUBSAMPLE_COUNT = 50
SUBSAMPLE_FRACTION = 0.8
MIN_SELECTION_RATE = 0.8  # the share of subsamples in which a stable key is selected


def compute_stable_importances(trials: Sequence[FrozenTrial]) -> dict[str, float]:
    """Return each stable key's share of the variance in the ranks of the scored `trials`.

    A key is stable if forward selection selects it in all the trials, and in `MIN_SELECTION_RATE`
    of their subsamples. There is none with fewer than `MIN_TRIAL_COUNT` trials.
    """
    if len(trials) < MIN_TRIAL_COUNT:
        return {}
    score_ranks = _compute_ranks(_list_comparable_scores(trials))
    columns_by_key = {
        key: _encode_values([trial.params[key] for trial in trials]) for key in trials[0].params
    }
    shares = _select_keys(columns_by_key, score_ranks)
    if not shares:
        return {}

    rng = np.random.default_rng(0)
    selection_counts: Counter[str] = Counter()
    for _ in range(SUBSAMPLE_COUNT):
        # Without replacement: duplicate rows would make the F-test too liberal.
        rows = rng.choice(len(trials), round(SUBSAMPLE_FRACTION * len(trials)), replace=False)
        subsample = {key: columns[rows] for key, columns in columns_by_key.items()}
        selection_counts.update(_select_keys(subsample, score_ranks[rows]).keys())
    return {
        key: share
        for key, share in shares.items()
        if selection_counts[key] >= MIN_SELECTION_RATE * SUBSAMPLE_COUNT
    }


def _list_comparable_scores(trials: Sequence[FrozenTrial]) -> list[float]:
    """Return each trial's best score up to the first epoch at which any trial was pruned.

    A trial's value would also measure how long the pruner let it train.
    """
    pruned_trials = [trial for trial in trials if trial.state == TrialState.PRUNED]
    epoch_count = min((len(trial.user_attrs["curve"]) for trial in pruned_trials), default=None)
    return [max(trial.user_attrs["curve"][:epoch_count]) for trial in trials]


def _compute_ranks(values: Sequence[SettingValue]) -> Floats:
    """Return ranks scaled to (-0.5, 0.5). Equal values get their mean rank."""
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    ranks: Floats = (counts.cumsum() - counts / 2)[indices] / len(values) - 0.5
    return ranks


def _encode_values(values: Sequence[SettingValue]) -> Array:
    """Return (trials, columns) regressors: one-hot for text, or else a quadratic in the rank."""
    if isinstance(values[0], str):
        return np.array([[value == choice for choice in sorted(set(values))] for value in values])
    ranks = _compute_ranks(values)
    return np.column_stack([ranks, ranks**2])


def _select_keys(columns_by_key: Mapping[str, Array], scores: Floats) -> dict[str, float]:
    """Add the most significant key to a linear model until none is significant.

    TPE correlates the keys, so each is tested for what it adds to those already selected.

    Returns:
        The share of the variance in `scores` that each selected key added.
    """
    from scipy.special import fdtrc  # slow to load, and most sweeps have too few trials

    if np.ptp(scores) == 0:
        return {}
    design = np.ones((len(scores), 1))
    total_error, design_rank = _fit_least_squares(design, scores)
    error = total_error
    shares: dict[str, float] = {}
    while True:
        candidates = []
        for key in (key for key in columns_by_key if key not in shares):
            new_design = np.column_stack([design, columns_by_key[key]])
            new_error, new_rank = _fit_least_squares(new_design, scores)
            share = (error - new_error) / total_error
            added_degrees = new_rank - design_rank
            residual_degrees = len(scores) - new_rank
            if share >= MIN_VARIANCE_SHARE and added_degrees and residual_degrees:
                residual_variance = max(new_error / total_error, 1e-12) / residual_degrees
                statistic = share / added_degrees / residual_variance
                candidates.append((fdtrc(added_degrees, residual_degrees, statistic), key, share))
        if not candidates or min(candidates)[0] > SIGNIFICANCE_LEVEL / len(columns_by_key):
            return shares
        _, key, share = min(candidates)
        shares[key] = share
        design = np.column_stack([design, columns_by_key[key]])
        error, design_rank = _fit_least_squares(design, scores)


def _fit_least_squares(design: Array, scores: Floats) -> tuple[float, int]:
    """Return the residual sum of squares, and the rank of `design`."""
    coefficients, _, rank, _ = np.linalg.lstsq(design, scores)
    return float(np.square(scores - design @ coefficients).sum()), int(rank)
