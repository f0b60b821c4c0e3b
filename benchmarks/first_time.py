"""Compares a run's served model with a baseline on first-time purchases, as `exclude_bought` does.

The slice `first-time` leaves a user's earlier items among the candidates. This removes them.
"""

import json
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import typer

from backdrop.api import load_run
from backdrop.protocols.task import METRIC_PREFIX, RESAMPLING_COLUMN, SLICE_PREFIX
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.evaluation import PeriodEvaluation
from recsys.evaluation.candidates import CandidateBatch
from recsys.evaluation.intervals import estimate_mean
from recsys.evaluation.slices import FIRST_TIME_SLICE
from recsys.features.catalog import ShopData


def main(run: Path, baseline: str = "recent") -> None:
    """Print both mean objectives on the test period, and their paired difference."""
    finished = load_run(run)
    results = finished.results
    values = {}
    for name in results.best, baseline:
        bundle = PurchaseBundle.load(finished.bundle(name))
        keys = "seed", "protocol", "objective"
        settings = bundle.settings.replace_values(
            {key: results.record["settings"][key] for key in keys}
        )
        test = PeriodEvaluation(bundle.shop, bundle.features.items, bundle.zone, settings, "test")
        requests = [remove_bought_items(batch, bundle.shop_data) for batch in test.requests]
        table = test.build_prediction_table(bundle.scorer, requests)
        table = table.filter(table[SLICE_PREFIX + FIRST_TIME_SLICE])
        values[name] = table[METRIC_PREFIX + results.objective].to_numpy()
    differences = values[results.best] - values[baseline]
    estimate = estimate_mean(differences[None], table[RESAMPLING_COLUMN].to_numpy())
    means = {name: float(scores.mean()) for name, scores in values.items()}
    typer.echo(json.dumps({"cases": len(table), **means, "difference": asdict(estimate)}))


def remove_bought_items(batch: CandidateBatch, shop_data: ShopData) -> CandidateBatch:
    """Mask each negative that the request's user bought before the request."""
    valid_mask = batch.valid_mask.copy()
    for row, (user, time) in enumerate(
        zip(batch.purchases.user, batch.purchases.time, strict=True)
    ):
        bought_items = shop_data.get_user_purchases(user).select_before(time).item
        valid_mask[row, 1:] &= ~np.isin(batch.candidates[row, 1:], bought_items)
    return replace(batch, valid_mask=valid_mask)


if __name__ == "__main__":
    typer.run(main)
