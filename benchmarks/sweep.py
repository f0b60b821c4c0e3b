"""Times a search of `boew+iegcn` from a cold cache, against a plain Tune and Optuna script.

Each time runs from the files to its best validation score, and includes starting Ray.
"""

import statistics
import tempfile
from pathlib import Path

from backdrop.config.search_space import SearchSpace
from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task import TrainingSpec
from backdrop.runtime import RayExecutor, RaySession
from backdrop.tasks.purchases.data import PurchaseData
from backdrop.tasks.purchases.evaluation import OBJECTIVE
from backdrop.tasks.purchases.settings import load_task_space
from backdrop.tasks.purchases.task_builder import build_task
from backdrop.tasks.purchases.variants import resolve_variants
from benchmarks.harness import (
    BenchmarkOptions,
    BenchmarkResult,
    Measurement,
    measure_time,
    run_in_subprocess,
)
from benchmarks.ray_memory import track_peak_memory
from benchmarks.synthetic_data import write_shop

VARIANT = "boew+iegcn"
# At size 1:
DAYS = 21
TRIALS = 24
EPOCHS = 5

OTHER_SEEDS = 1, 2, 3


def run(options: BenchmarkOptions) -> BenchmarkResult:
    days = max(4, round(DAYS * options.size))
    trials, epochs = (max(2, round(maximum * options.size)) for maximum in (TRIALS, EPOCHS))
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        write_shop(directory, days)
        overrides = [f"variants=[{VARIANT}]", f"trials={trials}", f"store={directory / 'store'}"]
        overrides += [f"train.epochs={epochs}", "train.lr=0.001", "vocab.size=10000"]
        # With `halving`, only Backdrop would limit the distinct snapshots that it tries.
        space = load_task_space("quick", [*overrides, "pruner=median"])
        backdrop = track_peak_memory(_time_backdrop, directory, space)
        noise = run_in_subprocess(_measure_seed_noise, directory, space, backdrop.metrics["params"])
        metadata = {"days": days, "trials": trials, "seed_noise": noise}
        return BenchmarkResult(
            backdrop, options.run_baseline(_time_baseline, directory, space), metadata
        )


def _time_backdrop(directory: Path, space: SearchSpace) -> Measurement:
    with (
        measure_time() as measurement,
        RayExecutor(RaySession(CallbackList(), directory / "ray.log")) as executor,
    ):
        from backdrop.sweep.study import open_studies

        task = build_task(PurchaseData.open(directory, space.settings), executor)
        from backdrop.sweep.driver import run_search

        variants = [
            variant for variant in resolve_variants(space.settings) if variant.name == VARIANT
        ]
        (study,) = open_studies(directory / "journal.log", variants, space, OBJECTIVE)
        run_search(task, space.settings, [study], executor)
    best = max(study.trials, key=lambda trial: trial.value or 0)
    epochs = sum(len(trial.user_attrs["curve"]) for trial in study.trials)
    measurement.metrics = {OBJECTIVE: best.value, "params": best.params, "epochs": epochs}
    return measurement


def _time_baseline(directory: Path, space: SearchSpace) -> Measurement:
    with (
        measure_time() as measurement,
        RayExecutor(RaySession(CallbackList(), directory / "ray.log")) as executor,
    ):
        executor.session.start()
        from benchmarks.baseline_sweep import run_baseline_search

        measurement.metrics = run_baseline_search(
            directory, space, resolve_variants(space.settings)[1]
        )
    return measurement


def _measure_seed_noise(directory: Path, space: SearchSpace, params: dict[str, object]) -> float:
    """Return the standard deviation of the validation score of `params` over other seeds."""
    with RayExecutor(RaySession(CallbackList(), directory / "ray.log")) as executor:
        task = build_task(PurchaseData.open(directory, space.settings), executor)
    fits = (
        task.fit(TrainingSpec(VARIANT, space.settings.replace_values(params), seed))
        for seed in OTHER_SEEDS
    )
    return statistics.stdev(
        max(epoch.validation_metrics[OBJECTIVE] for epoch in fit) for fit in fits
    )
