"""Boosting with the LightGBM library, which only training imports."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.errors import ModelError
from recsys.models.lightgbm.forest import MAX_BINS
from recsys.models.lightgbm.settings import LightGbmSettings
from recsys.models.training_data import Examples

if TYPE_CHECKING:
    from lightgbm import Booster

# Bounds a leaf's value before `lr` scales it. The Hessian is near 0 for an unlikely purchase.
MAX_NEWTON_STEP = 3.0
# Rows from which the bins are chosen. LightGBM's default of 200,000 doubles the time of binning.
BIN_SAMPLE_ROWS = 20_000


def iter_boosting_epochs(
    examples: Examples, settings: LightGbmSettings, seed: int
) -> "Iterator[Booster]":
    """Yield one booster endlessly, with `settings.rounds` more trees each time.

    It yields nothing if no feature of `examples` can be split.
    """
    if not len(examples.labels):
        return
    lightgbm = import_lightgbm()
    parameters = _build_parameters(settings, seed)
    features, labels, group_sizes = examples
    dataset = lightgbm.Dataset(features, labels, group=group_sizes, params=parameters).construct()
    del examples, features  # LightGBM has its own copy, in a byte per value
    if not any(map(dataset.feature_num_bin, range(dataset.num_feature()))):
        return
    booster = lightgbm.Booster(parameters, dataset)
    compute_gradients = partial(compute_softmax_gradients, labels, group_sizes)
    while True:
        for _ in range(settings.rounds):
            if settings.loss == "softmax":
                booster.update(fobj=lambda scores, _: compute_gradients(scores))
            else:
                booster.update()
        yield booster


def compute_softmax_gradients(
    labels: Ints, group_sizes: Ints, scores: Floats
) -> tuple[Floats, Floats]:
    """Return the (rows,) gradient and Hessian diagonal of each group's softmax cross-entropy."""
    starts = np.cumsum(group_sizes) - group_sizes
    probabilities = np.exp(scores - np.maximum.reduceat(scores, starts).repeat(group_sizes))
    probabilities /= np.add.reduceat(probabilities, starts).repeat(group_sizes)
    return probabilities - labels, probabilities * (1 - probabilities)


def import_lightgbm() -> Any:
    """Import LightGBM, whose wheel needs an OpenMP runtime and doesn't include one.

    Raises:
        ModelError: If neither the system nor torch supplies that runtime.
    """
    try:
        return import_module("lightgbm")
    except OSError:
        import_module("torch")  # loads its own libgomp.so.1, which the dynamic linker then reuses
    try:
        return import_module("lightgbm")
    except OSError as error:
        raise ModelError(
            f"LightGBM failed to load ({error}): install OpenMP, as with `apt install libgomp1`"
        ) from error


def _build_parameters(settings: LightGbmSettings, seed: int) -> dict[str, Any]:
    return {
        "objective": "custom" if settings.loss == "softmax" else settings.loss,
        "metric": "none",
        "learning_rate": settings.lr,
        "num_leaves": settings.leaves,
        "min_data_in_leaf": settings.min_leaf_rows,
        "lambda_l2": settings.l2,
        "max_delta_step": MAX_NEWTON_STEP,
        "feature_fraction": settings.feature_fraction,
        "max_bin": MAX_BINS,
        "bin_construct_sample_cnt": BIN_SAMPLE_ROWS,
        "seed": seed % 2**31,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,  # else LightGBM times both layouts and picks the faster
        "verbosity": -1,
    }
