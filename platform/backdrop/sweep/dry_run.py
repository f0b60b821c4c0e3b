"""Computes the work that remains in a sweep, without changing its run."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.task import Variant
from backdrop.runs.run_directory import RunDirectory
from backdrop.sweep.backtest import BacktestPlan
from backdrop.sweep.final_models import FinalModel, list_retraining_seeds, select_final_models
from backdrop.sweep.sampling import Params
from backdrop.sweep.study import VariantStudy, open_studies


@dataclass(frozen=True)
class VariantPlan:
    """One variant's work, including that of its placebo.

    `upcoming_params` covers only the remaining trials that do not depend on earlier results.
    """

    variant: Variant
    trial_budget: int
    remaining_trial_count: int
    upcoming_params: list[Params]
    retraining_count: int
    finished_retraining_count: int
    test_count: int
    finished_test_count: int


def plan_variants(
    space: SearchSpace,
    variants: Sequence[Variant],
    objective: str,
    run: RunDirectory | None,
    supports_placebos: bool,
    backtest: BacktestPlan,
) -> list[VariantPlan]:
    """Return each variant's plan. If `run` is None, all work remains."""
    include_placebos = supports_placebos and space.settings[SweepSettings].placebo
    with tempfile.TemporaryDirectory() as temp_directory:
        run = run or RunDirectory(Path(temp_directory, "empty"))
        # Opening a study writes to its journal.
        journal_copy = Path(temp_directory, run.journal_path.name)
        if run.journal_path.exists():
            shutil.copyfile(run.journal_path, journal_copy)
        studies = open_studies(journal_copy, variants, space, objective)
        return [_plan_variant(study, space, run, include_placebos, backtest) for study in studies]


def _plan_variant(
    study: VariantStudy,
    space: SearchSpace,
    run: RunDirectory,
    include_placebos: bool,
    backtest: BacktestPlan,
) -> VariantPlan:
    variant = study.variant
    model_count = 2 if include_placebos and variant.is_fused else 1
    # While trials remain, the best trial may change, so no retraining or test counts as finished.
    models: list[FinalModel] = []
    if not study.remaining_count:
        models = select_final_models([study], space.settings, run, include_placebos, backtest)
    return VariantPlan(
        variant,
        trial_budget=study.budget,
        remaining_trial_count=study.remaining_count,
        upcoming_params=study.list_upcoming_params(),
        retraining_count=model_count * len(list_retraining_seeds(variant, space.settings)),
        finished_retraining_count=sum(
            model.is_retrained(seed) for model in models for seed in model.seeds
        ),
        test_count=model_count,
        finished_test_count=sum(model.is_tested for model in models),
    )
