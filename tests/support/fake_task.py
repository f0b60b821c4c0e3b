"""A task with known scores and no data, and its variants."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from safetensors.numpy import save_file

from backdrop.protocols.task import Comparison, EpochResult, Variant
from backdrop.runs.result_schema import DatasetSummary
from recsys.settings import Section

# What each variant adds to the mean test score: with the real stream, and with the placebo.
TEST_GAINS = {"control": (0, 0), "timely": (0.3, 0), "bigger": (0.3, 0.3), "harmful": (-0.3, -0.3)}
REQUEST_COUNT = 700
REQUESTS_PER_DAY = 50


@dataclass(frozen=True)
class FakeSettings(Section):
    name = "fake"
    x: int = 1


class FakeTask:
    """Scores x, x + 1, 0, 0 and 99 by epoch, plus 0.3 on seed 2. It diverges at x = 3."""

    objective = "score"

    def describe_dataset(self):
        return DatasetSummary(
            dataset="fake",
            language="en",
            protocol="fake",
            placebo="a stale stream",
            synthetic=True,
            cases={},
            left_out={},
            cautions=[],
        )

    def compute_daily_statistics(self):
        return []

    def fit(self, spec):
        x = spec.settings[FakeSettings].x
        seed_bonus = 0.3 if spec.seed == 2 else 0.0
        for epoch, score in enumerate([x, x + 1, 0, 0, 99], start=1):
            if x == 3 and epoch == 2:
                raise FloatingPointError("the loss is NaN")
            weights = {"x_epoch_seed": np.array([x, epoch, spec.seed])}
            yield EpochResult({"score": score + seed_bonus}, weights)

    def export_bundle(self, spec, weights, directory):
        save_file(weights, directory / "weights")

    def predict_test_split(self, spec, weights):
        rng = np.random.default_rng([spec.seed, spec.is_placebo, *spec.variant.encode()])
        real_gain, placebo_gain = TEST_GAINS[spec.variant]
        hit_rate = 0.4 + (placebo_gain if spec.is_placebo else real_gain)
        hits = rng.random(REQUEST_COUNT) < hit_rate
        return make_predictions(hits.astype(float))

    def predict_validation_split(self, spec, weights):
        noise = np.random.default_rng([spec.seed, *spec.variant.encode()]).normal(
            size=REQUEST_COUNT
        )
        return make_predictions(weights["x_epoch_seed"][0] + 1 + noise)

    def compute_artifacts(self, spec, bundle):
        return {"full": pa.table({"day": [0, 1], "metric:score": [0.0, 1.0]})}


def make_predictions(scores):
    """Return the prediction table of requests with these `scores`, in the order of their days."""
    return pa.table({"day": np.arange(len(scores)) // REQUESTS_PER_DAY, "metric:score": scores})


def make_control_variant(max_epochs, patience):
    """Return the variant that searches `fake.x`."""
    return Variant("control", "model", ("fake.x",), max_epochs, patience)


def make_fused_variant(name):
    """Return a variant of `TEST_GAINS` that searches nothing and is compared with the control."""
    comparison = Comparison(name, "control", "the stream")
    return Variant(name, "model", (), max_epochs=2, patience=2, comparison=comparison)
