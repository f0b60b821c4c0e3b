"""Writes a finished sweep's results.json and trials.parquet."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

import pyarrow as pa
import pyarrow.parquet as pq
from optuna.trial import TrialState

from backdrop.config.search_space import SweepSettings
from backdrop.protocols.external_evaluation import ExternalScoresTask
from backdrop.protocols.task import FULL_RANKING, Task
from backdrop.runs.formats import RUN_FORMAT, write_dataclass
from backdrop.runs.result_schema import Ablation, Results, Selection, VariantResult
from backdrop.runs.run_directory import RunDirectory
from backdrop.sweep.attributions import add_attributions
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.ensemble import EnsembleModel
from backdrop.sweep.external_models import include_external_models
from backdrop.sweep.final_models import FinalModel, format_placebo_name
from backdrop.sweep.selection import average_validation
from backdrop.sweep.stream_verdicts import add_verdicts, compute_search_weights
from backdrop.sweep.study import VariantStudy
from backdrop.sweep.time_results import add_time_results
from recsys.evaluation.verdicts import compute_ablation_verdicts, list_unmet_requirements

TRIAL_ATTRIBUTE_COLUMNS = ("epoch", "curve", "failure", "node")


def write_results(
    run: RunDirectory,
    task: Task,
    space_name: str,
    best_name: str,
    selection: Selection | None,
    studies: Sequence[VariantStudy],
    models: Sequence[FinalModel],
    warnings: Sequence[str],
) -> None:
    """Compute intervals and verdicts from the stored predictions, and write results.json."""
    objective = task.objective
    studies_by_name = {study.variant.name: study for study in studies}
    scores = {
        model.name: RequestScores.from_parquet(run.get_predictions_path(model.name))
        for model in models
    }
    best_scores = scores[best_name]
    seed_count = max(len(model.seeds) for model in models)
    day_count = 0 if best_scores.days is None else len(set(best_scores.days))

    rows = [
        _add_search_summary(_build_result(model, objective, scores, best_name), studies_by_name)
        for model in models
    ]
    weights = compute_search_weights(studies, objective)
    # A deterministic model has one seed, and no noise that further seeds would measure.
    requested_seed_count = models[0].settings[SweepSettings].seeds
    rows = add_verdicts(rows, scores, weights, objective, requested_seed_count, day_count)
    ablations = _compute_ablations(models, scores, objective, day_count)
    variants = [replace(row, ablation=ablations.get(row.name)) for row in rows]

    summary = task.describe_dataset()
    full_ranking_path = run.get_artifact_path(FULL_RANKING, best_name)
    full_case_count = 0
    if full_ranking_path.exists():
        full_case_count = pq.read_metadata(full_ranking_path).num_rows
    results = Results(
        **asdict(replace(summary, cautions=[*summary.cautions, *warnings])),
        format=RUN_FORMAT,
        space=space_name,
        objective=objective,
        seeds=seed_count,
        days=day_count,
        full_cases=full_case_count,
        slice_cases={name: int(mask.sum()) for name, mask in best_scores.slices.items()},
        best=best_name,
        primary=max(weights, key=weights.__getitem__, default=None),
        selection=selection,
        variants=add_attributions(variants, models, task),
        record=run.read_metadata(),
    )
    results = replace(results, lead=results.compute_lead())
    if summary.folds:
        results = add_time_results(run, results, summary.folds, scores)
    if isinstance(task, ExternalScoresTask):
        results = include_external_models(run, results, task)
    write_dataclass(run.results_path, results)
    run.upload_path(run.results_path)


def write_trials(run: RunDirectory, studies: Sequence[VariantStudy], synthetic: bool) -> None:
    """Write a row for each trial, with a column for each key that any variant searched."""
    trials = [(study, trial) for study in studies for trial in study.trials]
    searched_keys = dict.fromkeys(key for _, trial in trials for key in trial.params)
    rows = [
        {
            "variant": study.variant.name,
            "trial": trial.number,
            "state": trial.state.name.lower(),
            "validation": trial.value,
            **{name: trial.user_attrs.get(name) for name in TRIAL_ATTRIBUTE_COLUMNS},
            "seconds": None if trial.duration is None else trial.duration.total_seconds(),
            "synthetic": synthetic,
            **{key: trial.params.get(key) for key in searched_keys},
        }
        for study, trial in trials
    ]
    with run.write_and_upload(run.trials_path) as path:
        pq.write_table(pa.Table.from_pylist(rows), path)


def _build_result(
    model: FinalModel, objective: str, scores: Mapping[str, RequestScores], best_name: str
) -> VariantResult:
    """Build a model's result, apart from its search. A placebo or an ablation has no export."""
    model_scores = scores[model.name]
    control = model.variant.control
    intervals = model_scores.estimate_metrics()
    lift = model_scores - scores[control] if control else None
    over_best = model_scores - scores[best_name]
    result = VariantResult(
        name=model.name,
        kind=model.kind,
        control=control,
        reads_sales=model.variant.reads_sales,
        trials=0,
        failed=0,
        trial=model.trial_number,
        params={},
        ensemble=model.read_summary() if isinstance(model, EnsembleModel) else None,
        validation=average_validation(model),
        test={metric: estimate.value for metric, estimate in intervals.items()},
        retrainings=model.read_retrainings(),
        intervals=intervals,
        slices=model_scores.estimate_slices(objective),
        lift=lift.estimate_metrics() if lift else {},
        slice_lifts=lift.estimate_slices(objective) if lift else {},
        over_best=over_best.estimate_metrics(),
        slices_over_best=over_best.estimate_slices(objective),
    )
    if not model.is_exported:
        return replace(result, of=model.origin)

    result = replace(result, seed=model.select_best_seed(objective))
    if placebo_scores := scores.get(format_placebo_name(model.name)):
        result = replace(result, over_placebo=(model_scores - placebo_scores).estimate_metrics())
    ranking_path = model.run.get_artifact_path(FULL_RANKING, model.name)
    if ranking_path.exists():
        result = replace(result, full=RequestScores.from_parquet(ranking_path).estimate_metrics())
    return result


def _add_search_summary(
    result: VariantResult, studies_by_name: Mapping[str, VariantStudy]
) -> VariantResult:
    """Add the winning trial's settings and, if the variant was itself searched, its study."""
    if result.ensemble:
        return result
    study = studies_by_name[result.of or result.name]
    params = next(trial.params for trial in study.trials if trial.number == result.trial)
    if result.of:
        return replace(result, params=params)
    return replace(
        result,
        params=params,
        trials=len(study.trials),
        failed=sum(trial.state == TrialState.FAIL for trial in study.trials),
        importance=study.compute_importances(),
    )


def _compute_ablations(
    models: Sequence[FinalModel],
    scores: Mapping[str, RequestScores],
    objective: str,
    day_count: int,
) -> dict[str, Ablation]:
    """Compare each ablation with its treatment, if the treatment is in the run."""
    comparisons = {}
    for model in models:
        comparison = model.variant.ablation
        if comparison and not model.is_placebo and comparison.treatment in scores:
            comparisons[model.name] = comparison
    gains = {
        name: (scores[comparison.treatment] - scores[name]).estimate_metrics()[objective]
        for name, comparison in comparisons.items()
    }
    verdicts = compute_ablation_verdicts(gains)
    # Where requests have days, these verdicts need as many seeds and days as the stream's.
    if day_count and list_unmet_requirements(models[0].settings[SweepSettings].seeds, day_count):
        verdicts = dict.fromkeys(verdicts, ("no evidence", 1.0))
    return {
        name: Ablation(comparison.treatment, comparison.component, gains[name], *verdicts[name])
        for name, comparison in comparisons.items()
    }
