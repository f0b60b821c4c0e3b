"""Selects the model to serve, from validation scores only."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

from backdrop.protocols.executor import Executor, RemoteCall
from backdrop.protocols.task import StreamTask, Task
from backdrop.runs.result_schema import Selection
from backdrop.sweep.comparisons import RequestScores
from backdrop.sweep.final_models import FinalModel
from recsys.evaluation.intervals import estimate_variance


def select_best_model(
    models: Sequence[FinalModel], task: Task, executor: Executor, synthetic: bool
) -> tuple[list[FinalModel], Selection | None]:
    """Rank the retrained `models`, with the one to serve first.

    That is the best fused model, unless another model or a baseline leads it on validation with a
    paired interval above 0. Of several such, it is the one with the highest validation score.

    Returns:
        The exported models, and the comparisons with the best fused model if there is one.
    """
    objective = task.objective
    if not isinstance(task, StreamTask):
        return rank_models(models, objective, prefers_models=True), None
    ranked = rank_models(models, objective, prefers_models=False)
    fused = ranked[0]
    if not fused.variant.is_fused:
        return ranked, None

    fused_score = average_validation(fused)[objective]
    challengers = [
        model
        for model in ranked
        if not model.variant.is_fused and average_validation(model)[objective] > fused_score
    ]
    if not challengers:
        return ranked, Selection(fused.name, {})

    _score_validation_split([fused, *challengers], task, executor, synthetic)
    fused_scores = RequestScores.from_parquet(fused.validation_predictions_path)
    leads = {}
    for model in challengers:
        scores = RequestScores.from_parquet(model.validation_predictions_path)
        lead = scores - fused_scores
        # Serving the worse model costs the same either way, so this is less strict than a verdict.
        variance = estimate_variance(
            lead.metrics[objective], lead.days, corrects_autocorrelation=False
        )
        leads[model.name] = lead.compute_interval(objective, variance)
    leader_names = {name for name, lead in leads.items() if lead.low is not None and lead.low > 0}
    # The sort is stable, so both groups keep their order.
    ranked.sort(key=lambda model: model.name not in leader_names)
    return ranked, Selection(fused.name, leads)


def rank_models(
    models: Sequence[FinalModel], objective: str, prefers_models: bool
) -> list[FinalModel]:
    """Return the exported models in descending order of mean validation score.

    Fused models take precedence over other models and, with `prefers_models`, models over
    baselines. An ablation ranks lower if its treatment is in the run.
    """
    names = {model.name for model in models}

    def compute_sort_key(model: FinalModel) -> tuple[bool, bool, bool, float]:
        variant = model.variant
        comparison = variant.ablation
        has_treatment = comparison is not None and comparison.treatment in names
        is_superseded = variant.is_ablation and has_treatment
        score = average_validation(model)[objective]
        return (
            variant.is_fused,
            prefers_models and variant.role == "model",
            not is_superseded,
            score,
        )

    exported_models = [model for model in models if model.is_exported]
    return sorted(exported_models, key=compute_sort_key, reverse=True)


def average_validation(model: FinalModel) -> dict[str, float]:
    """Average each metric over the retraining seeds, which avoids the search's selection bias."""
    seed_metrics = [retraining.validation for retraining in model.read_retrainings()]
    # A seed that was added to a finished run may have metrics that the earlier ones lack.
    names = [name for name in seed_metrics[0] if all(name in metrics for metrics in seed_metrics)]
    return {name: fmean(metrics[name] for metrics in seed_metrics) for name in names}


def _score_validation_split(
    models: Sequence[FinalModel], task: StreamTask, executor: Executor, synthetic: bool
) -> None:
    """Store the validation predictions of each model that lacks them for its checkpoints."""
    calls = [
        RemoteCall(
            job=model.create_validation_job(),
            on_result=partial(model.save_validation_predictions, synthetic=synthetic),
            uses_gpu=model.variant.tests_on_gpu,
        )
        for model in models
        if not model.has_validation_predictions
    ]
    if calls:
        executor.run_calls(f"Compare on validation data ({len(calls)})", calls, task)
