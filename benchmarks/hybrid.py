"""Times the hybrid model from files to grades, against a pure-Python implementation."""

import tempfile
from pathlib import Path

import numpy as np

from backdrop.tasks.follows.settings import create_default_settings
from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    Measurement,
    measure_time,
    run_in_subprocess,
)
from recsys.io.follows.synthetic import MicroblogSettings, write_microblog
from tests.support import reference_hybrid
from tests.support.follow_factories import fit_model, load_dataset, mine_itemsets

USERS = 230_000  # at size 1: a tenth of the contest's
ITEMS = 6095
SUPPORTS = (0.0005, 0.001, 0.003, 0.01)  # a trial for each


def run(options: BenchmarkOptions) -> BenchmarkResult:
    users = round(USERS * options.size)
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_microblog(MicroblogSettings(users, ITEMS), directory)
        return BenchmarkResult(
            run_in_subprocess(time_backdrop, directory),
            options.run_baseline(time_baseline, directory),
            {"users": users},
        )


def time_backdrop(directory: Path) -> Measurement:
    with measure_time() as measurement:
        follow_data, _ = load_dataset(directory)
        itemsets = mine_itemsets(follow_data.graph.keywords, SUPPORTS[0])
        models = (
            fit_model(follow_data, itemsets, "hybrid", {"classes.support": support})
            for support in SUPPORTS
        )
        grades = [model.score_impressions(follow_data.test).mean() for model in models]
    measurement.metrics = {"sets": len(itemsets), "mean_grade": float(np.mean(grades))}
    return measurement


def time_baseline(directory: Path) -> Measurement:
    """Time the reference, which skips the training log: the `hybrid` variant does not read it."""
    with measure_time() as measurement:
        microblog = reference_hybrid.Microblog(directory)
        pairs = {
            (int(row[0]), int(row[1]))
            for row in reference_hybrid.read_rows(directory, "rec_log_test_labelled")
        }
        itemsets = reference_hybrid.mine_apriori(
            list(microblog.keywords.values()), SUPPORTS[0], 3, 5000
        )
        settings = (
            create_default_settings().to_flat_dict() | {"classes.support": support}
            for support in SUPPORTS
        )
        graders = (reference_hybrid.make_grader(microblog, itemsets, values) for values in settings)
        grades = [np.mean([grade(*pair) for pair in pairs]) for grade in graders]
    measurement.metrics = {"sets": len(itemsets), "mean_grade": float(np.mean(grades))}
    return measurement
