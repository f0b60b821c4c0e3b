"""Runs a sweep's stages: search, retraining, selection, later folds, and only then testing."""

import logging
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.executor import Executor, RemoteCall
from backdrop.protocols.task import AblationTask, StreamTask, Task, Variant
from backdrop.runs.formats import RUN_FORMAT, write_dataclass
from backdrop.runs.result_schema import DailyStatistics, StreamStatistics
from backdrop.runs.run_directory import RunDirectory
from backdrop.storage.atomic import sync_directory, translate_disk_errors
from backdrop.sweep import final_jobs
from backdrop.sweep.aggregation import write_results, write_trials
from backdrop.sweep.backtest import BacktestPlan, FoldTraining
from backdrop.sweep.ensemble import EnsembleModel
from backdrop.sweep.failures import list_search_warnings, select_usable_studies
from backdrop.sweep.final_models import FinalModel, create_ablated_models, select_final_models
from backdrop.sweep.placebo_effects import create_placebo_effect_calls
from backdrop.sweep.selection import select_best_model
from backdrop.sweep.study import VariantStudy, open_studies
from backdrop.sweep.trial_scheduler import TrialScheduler
from recsys.settings import Settings
from recsys.variant_names import ENSEMBLE

logger = logging.getLogger(__name__)


def run_sweep(
    task: Task,
    space: SearchSpace,
    variants: Sequence[Variant],
    run: RunDirectory,
    executor: Executor,
    add_later_folds: Callable[[Task], Task] = lambda task: task,
) -> None:
    """Run the work that `run` does not already hold, and write its results. Lock `run` first.

    `add_later_folds` is as in `TaskData`. It is called only after every choice has been made.
    """
    journal_path = run.journal_path
    studies = open_studies(journal_path, variants, space, task.objective)
    sync_directory(journal_path.parent)  # Optuna flushes the journal, but not its directory entry
    if finished_count := sum(len(study.trials) for study in studies):
        logger.info("Resuming after trial %d", finished_count)
    if any(study.remaining_count for study in studies):
        save_journal = partial(run.upload_path, journal_path)
        with translate_disk_errors(journal_path):
            run_search(task, space.settings, studies, executor, save_journal)

    summary = task.describe_dataset()
    include_placebos = space.settings[SweepSettings].placebo and summary.placebo is not None
    usable_studies = select_usable_studies(studies)
    backtest = BacktestPlan(summary.folds or (), has_refit=summary.refit_until is not None)
    models = select_final_models(usable_studies, space.settings, run, include_placebos, backtest)
    # Slow variants go first. Placebos go last, when the snapshots that they share are built.
    queue = sorted(models, key=lambda model: (model.is_placebo, -len(model.variant.setting_keys)))
    _retrain_models(queue, task, executor, "Retrain on fresh seeds")
    ranked_models, selection = select_best_model(models, task, executor, summary.synthetic)
    ranked_variants = [model.variant for model in ranked_models]
    best_name = ranked_variants[0].name
    ablations = task.list_ablations(ranked_variants) if isinstance(task, AblationTask) else []
    ablated_models = create_ablated_models(ablations, models)
    _retrain_models(ablated_models, task, executor, "Retrain without feature groups")
    derived_models = list(ablated_models)
    if ENSEMBLE in space.settings[SweepSettings].variants and (
        ensemble := EnsembleModel.from_ranking(ranked_models, space.settings, task.objective)
    ):
        _retrain_models([ensemble], task, executor, "Blend on validation data")
        derived_models.append(ensemble)
        if ensemble.improves_on(ranked_models[0]):
            best_name = ensemble.name
    models += derived_models
    untested_models = [model for model in (*derived_models, *queue) if not model.is_tested]
    trainings = [
        training
        for model in untested_models
        for training in model.list_fold_trainings(task.objective)
    ]
    test_task = add_later_folds(task) if trainings else task
    _train_later_folds(trainings, test_task, run, executor, backtest.format_stage_label())
    run.remove_results()
    placebo_calls = create_placebo_effect_calls(models, task, summary.synthetic)
    _test_models(untested_models, placebo_calls, test_task, run, executor, summary.synthetic)
    write_trials(run, studies, summary.synthetic)
    warnings = list_search_warnings(studies)
    write_results(run, task, space.name, best_name, selection, studies, models, warnings)


def run_search(
    task: Task,
    settings: Settings,
    studies: Sequence[VariantStudy],
    executor: Executor,
    save_journal: Callable[[], None] = lambda: None,
) -> None:
    """Run the rest of every study's budget. `save_journal` is called as each trial ends."""
    # All trials make the same request. Baselines take less time than starting their own actors.
    uses_gpu = any(study.remaining_count and study.variant.trains_on_gpu for study in studies)
    count_slots = partial(executor.count_slots, uses_gpu)
    count_slots()  # starts the workers, which is a separate stage
    trial_count = sum(study.remaining_count for study in studies)
    epoch_count = sum(study.remaining_count * study.variant.max_epochs for study in studies)
    qualifier = "" if settings[SweepSettings].time_budget is None else "up to "
    label = f"Trials ({qualifier}{trial_count})"
    gpu_share = executor.get_gpu_share() if uses_gpu else 0
    if gpu_share:
        label += f", each on {gpu_share:g} GPU"
    with executor.callbacks.track_stage(label, epoch_count) as progress:
        for callback in executor.callbacks:
            callback.on_search_start({study.variant.name: study.budget for study in studies})
        scheduler = TrialScheduler(
            studies, settings[SweepSettings], count_slots, progress, save_journal
        )
        executor.run_trials(scheduler, task, settings, trial_count, uses_gpu)


def _retrain_models(
    models: Sequence[FinalModel], task: Task, executor: Executor, label: str
) -> None:
    calls = [
        RemoteCall(
            job=model.create_retraining_job(seed),
            on_result=partial(model.save_checkpoint, seed),
            uses_gpu=model.variant.trains_on_gpu,
        )
        for model in models
        for seed in model.seeds
        if not model.is_retrained(seed)
    ]
    if calls:
        executor.run_calls(f"{label} ({len(calls)})", calls, task)


def _train_later_folds(
    trainings: Sequence[FoldTraining], task: Task, run: RunDirectory, executor: Executor, label: str
) -> None:
    # An ensemble's trainings are also those of its members.
    trainings_by_path = {training.checkpoint_path: training for training in trainings}
    calls = [
        RemoteCall(training.train_checkpoint, partial(run.save_bytes, path), training.uses_gpu)
        for path, training in trainings_by_path.items()
        if not training.is_finished
    ]
    if calls:
        executor.run_calls(f"{label} ({len(calls)})", calls, task)


def _test_models(
    models: Sequence[FinalModel],
    other_calls: Sequence[RemoteCall[Any, Any]],
    task: Task,
    run: RunDirectory,
    executor: Executor,
    synthetic: bool,
) -> None:
    def save_stream_statistics(days: list[DailyStatistics]) -> None:
        write_dataclass(run.stream_statistics_path, StreamStatistics(RUN_FORMAT, days))
        run.upload_path(run.stream_statistics_path)

    calls: list[RemoteCall[Any, Any]] = [
        RemoteCall(
            job=model.create_test_job(task.objective),
            on_result=partial(model.save_test_output, synthetic=synthetic),
            uses_gpu=model.variant.tests_on_gpu,
        )
        for model in models
    ]
    if isinstance(task, StreamTask) and (calls or not run.stream_statistics_path.exists()):
        calls.append(RemoteCall(final_jobs.compute_stream_statistics, save_stream_statistics))
    executor.run_calls("Test and export", [*calls, *other_calls], task)
