"""Times the `lightgbm` model's kernel and LightGBM's `predict` on the same trees, on one core."""

import argparse
import json
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np

from recsys.models.lightgbm.boosting import iter_boosting_epochs
from recsys.models.lightgbm.forest import Forest
from recsys.models.lightgbm.settings import LightGbmSettings
from recsys.models.training_data import Examples

GROUP_COUNT = 4000
GROUP_SIZE = 10
FEATURE_COUNT = 60
CANDIDATE_COUNT = 1400


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.trees", description=__doc__)
    parser.add_argument("--trees", type=int, default=100)
    settings = LightGbmSettings(rounds=parser.parse_args().trees)

    rng = np.random.default_rng(0)
    features = rng.standard_normal((GROUP_COUNT * GROUP_SIZE, FEATURE_COUNT), np.float32)
    purchased_columns = features.sum(axis=1).reshape(-1, GROUP_SIZE).argmax(axis=1)
    labels = np.eye(GROUP_SIZE, dtype=np.int64)[purchased_columns].ravel()
    examples = Examples(features, labels, np.full(GROUP_COUNT, GROUP_SIZE))
    booster = next(iter_boosting_epochs(examples, settings, seed=0))
    forest = Forest.from_model_dump(booster.dump_model())

    candidates = rng.standard_normal((CANDIDATE_COUNT, FEATURE_COUNT), np.float32)
    functions: dict[str, Callable[[], object]] = {
        "kernel": partial(forest.predict, candidates),
        "lightgbm": partial(booster.predict, candidates, num_threads=1),
    }
    np.testing.assert_array_equal(functions["kernel"](), functions["lightgbm"]())
    milliseconds = {
        name: 100 * median(timeit.repeat(function, timer=time.process_time, number=10))
        for name, function in functions.items()
    }
    sys.stdout.write(json.dumps({"milliseconds_per_request": milliseconds}) + "\n")


if __name__ == "__main__":
    main()
