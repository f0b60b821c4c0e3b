"""Samples a variant's trial parameters: any warm start, the defaults, a Latin hypercube, TPE."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, count
from typing import Any

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import BaseSampler, RandomSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from backdrop.config.search_space import Dimension, Range
from recsys.settings import SettingValue

STRATUM_COUNT = 3
MAX_TPE_ATTEMPTS = 5  # that return duplicates, before falling back to random sampling
WARM_START_COUNT = 3
TRIALS_PER_COSTLY_COMBINATION = 3

Params = dict[str, SettingValue]


def create_optuna_study(**options: Any) -> optuna.Study:
    """Create a maximizing study without Optuna's log line, and restore the caller's log level."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        return optuna.create_study(direction="maximize", **options)
    finally:
        optuna.logging.set_verbosity(verbosity)


def to_distribution(dimension: Dimension) -> BaseDistribution:
    """Convert a range or a list of choices to an Optuna distribution."""
    if not isinstance(dimension, Range):
        return CategoricalDistribution(dimension)
    if isinstance(dimension.low, int):
        return IntDistribution(dimension.low, int(dimension.high), log=dimension.log)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def count_combinations(dimensions: Mapping[str, Dimension]) -> float:
    """Return the number of distinct trials, which is infinite if any range is continuous."""
    return math.prod(map(_count_values, dimensions.values()))


def sample_params(
    dimensions: Mapping[str, Dimension],
    initial_params: Sequence[Params],
    history: Sequence[FrozenTrial],
    seed: int,
    costly_keys: Sequence[str] = (),
) -> Params:
    """Return parameters that no trial in `history` has, deterministically.

    At least one combination must be untried, or the call never returns.

    Args:
        dimensions: The range or choices of each searched key.
        initial_params: The parameters to try before TPE's, in order.
        history: The trials so far.
        seed: The sweep's seed.
        costly_keys: The keys whose distinct combinations are limited, if other keys can vary.
    """
    tried_params = [trial.params for trial in history]
    proposals = _generate_proposals(dimensions, history, seed, costly_keys)
    return next(params for params in chain(initial_params, proposals) if params not in tried_params)


def list_initial_params(
    dimensions: Mapping[str, Dimension], defaults: Params, seed: int
) -> list[Params]:
    """Return the distinct parameters of the first trials, which depend on no result."""
    candidates = [
        {
            key: _find_nearest_value(dimension, defaults[key])
            for key, dimension in dimensions.items()
        }
    ]
    for index in range(STRATUM_COUNT):
        candidates.append(
            {key: _sample_stratum(key, dimensions[key], index, seed) for key in dimensions}
        )
    return remove_duplicates(candidates)


def fit_warm_start_params(
    dimensions: Mapping[str, Dimension],
    defaults: Params,
    ranked_settings: Sequence[Mapping[str, Any]],
) -> list[Params]:
    """Return the nearest points of `dimensions` to the first `WARM_START_COUNT` distinct trials."""
    candidates = [
        {
            key: _fit_value(dimension, settings.get(key), defaults[key])
            for key, dimension in dimensions.items()
        }
        for settings in ranked_settings
    ]
    return remove_duplicates(candidates)[:WARM_START_COUNT]


def remove_duplicates(candidates: Sequence[Params]) -> list[Params]:
    """Return the first occurrence of each of `candidates`, which have the same keys."""
    return list({frozenset(params.items()): params for params in candidates}.values())


def _count_values(dimension: Dimension) -> float:
    if not isinstance(dimension, Range):
        return len(dimension)
    return dimension.high - dimension.low + 1 if isinstance(dimension.low, int) else math.inf


def _generate_proposals(
    dimensions: Mapping[str, Dimension],
    history: Sequence[FrozenTrial],
    seed: int,
    costly_keys: Sequence[str],
) -> Iterator[Params]:
    distributions = {key: to_distribution(dimension) for key, dimension in dimensions.items()}
    rng = np.random.default_rng([seed, len(history)])
    for attempt in count():
        sampler_seed = int(rng.integers(2**31))
        sampler: BaseSampler
        if attempt < MAX_TPE_ATTEMPTS:
            sampler = TPESampler(seed=sampler_seed, n_startup_trials=STRATUM_COUNT)
        else:
            sampler = RandomSampler(sampler_seed)
        # With a temporary study, discarding a duplicate leaves no trial in the journal.
        temporary_study = create_optuna_study(sampler=sampler)
        temporary_study.add_trials(history)
        params = temporary_study.ask(distributions).params
        if costly_keys:
            yield _limit_costly_combinations(params, history, costly_keys)
        yield params


def _limit_costly_combinations(
    params: Params, history: Sequence[FrozenTrial], costly_keys: Sequence[str]
) -> Params:
    """Give `params` the nearest earlier trial's costly values, unless a new combination is due.

    Pruning saves epochs, but not the snapshots that a trial builds before its first epoch.
    """
    trials = [trial for trial in history if trial.state != TrialState.FAIL]
    combination_count = len({tuple(trial.params[key] for key in costly_keys) for trial in trials})
    if combination_count < max(1 + STRATUM_COUNT, len(history) / TRIALS_PER_COSTLY_COMBINATION):
        return params
    nearest_trial = max(
        trials,
        key=lambda trial: (
            sum(trial.params[key] == params[key] for key in costly_keys),
            -math.inf if trial.value is None else trial.value,
        ),
    )
    return params | {key: nearest_trial.params[key] for key in costly_keys}


def _sample_stratum(key: str, dimension: Dimension, index: int, seed: int) -> SettingValue:
    """Return the value of `key` at point `index` of a Latin hypercube.

    The points have a low, a middle and a high value of every key. The sample depends on the key
    but not on the variant, so variants try the same values for the keys that they share. That
    pairs the comparison, and lets them share expensive stages.
    """
    rng = np.random.default_rng([seed, zlib.crc32(key.encode())])
    positions = rng.permutation(STRATUM_COUNT) + rng.random(STRATUM_COUNT)
    quantile = float(positions[index] / STRATUM_COUNT)
    if not isinstance(dimension, Range):
        return dimension[int(quantile * len(dimension))]
    low, high = dimension.low, dimension.high
    value = low * (high / low) ** quantile if dimension.log else low + (high - low) * quantile
    return round(value) if isinstance(low, int) else float(value)


def _fit_value(dimension: Dimension, value: object, default: SettingValue) -> SettingValue:
    """Return the nearest value to `value`, or to `default` if `value` can't be one of this key."""
    if isinstance(default, str):
        is_usable = not isinstance(dimension, Range) and value in dimension
        return _find_nearest_value(dimension, str(value) if is_usable else default)
    number = type(default)(value) if isinstance(value, int | float) else default
    return _find_nearest_value(dimension, number)


def _find_nearest_value(dimension: Dimension, default: SettingValue) -> SettingValue:
    if isinstance(default, str):
        return default if isinstance(dimension, Range) or default in dimension else dimension[0]
    if isinstance(dimension, Range):
        return min(max(default, dimension.low), dimension.high)
    return min(dimension, key=lambda choice: abs(float(choice) - default))
