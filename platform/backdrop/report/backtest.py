"""The report's sentences and tables on folds, retraining and the refit."""

from datetime import datetime

from backdrop.report.leaderboard import rank_variants
from backdrop.report.summary import format_lift
from backdrop.report.table import COUNT_FORMAT, LIFT_FORMAT, Cell, NumericCell, ReportTable
from backdrop.runs.result_schema import Results, TimeSeries
from recsys.evaluation.intervals import Estimate


def format_backtest_findings(results: Results) -> list[str]:
    """Return sentences on which model was scored and which is served, and on how a model ages."""
    if not results.folds or results.over_time is None:
        return []
    first_fold, *later_folds = results.folds
    training_end = _format_minute(first_fold.validation_from or first_fold.test_from)
    retraining = ", and again before each later fold" if later_folds else ""
    sentences = [
        f"All scores are from models that never saw their test days: they were trained until "
        f"{training_end}{retraining}."
    ]
    if results.refit_until:
        sentences.append(
            f"The model that is served is a refit on all data until "
            f"{_format_minute(results.refit_until)}, which no data is left to score. Replays and "
            "earlier times use the first model."
        )
    else:
        sentences.append("With refit=false, the first model is also the one that is served.")
    return [*sentences, *_format_aging_findings(results, results.over_time)]


def build_fold_table(results: Results) -> ReportTable:
    """Build a row for each variant, with a column for each of several folds."""
    over_time = results.over_time
    folds = results.folds or ()
    gains = over_time.retraining_gains if over_time else {}
    rows: list[list[Cell]] = [
        [
            variant.name,
            *(NumericCell(fold.test[variant.name]) if fold.test else "" for fold in folds),
            NumericCell(gains[variant.name], LIFT_FORMAT),
        ]
        for variant in rank_variants(results)
        if variant.name in gains
    ]
    return ReportTable(
        "folds",
        f"Test {results.objective.upper()} by fold",
        "A fold is named by its first day. The gain is over the first fold's model, on the "
        "requests of the later folds.",
        ["Variant", *(str(fold.first_day) for fold in folds), "Gain from retraining"],
        rows,
        results.protocol,
    )


def build_daily_table(results: Results) -> ReportTable:
    """Build a row for each test day, with a column for each variant."""
    series = results.over_time or TimeSeries(
        days=(), cases=(), scores={}, stale_scores={}, retraining_gains={}
    )
    columns = {
        **series.scores,
        **{f"{name}, not retrained": scores for name, scores in series.stale_scores.items()},
    }
    rows: list[list[Cell]] = [
        [
            str(day),
            NumericCell(Estimate(case_count), COUNT_FORMAT),
            *(NumericCell(Estimate(score)) for score in scores),
        ]
        for day, case_count, *scores in zip(
            series.days, series.cases, *columns.values(), strict=True
        )
    ]
    return ReportTable(
        "days",
        f"Test {results.objective.upper()} by day",
        "Each score is a mean over the seeds.",
        ["Day", "Cases", *columns],
        rows,
        results.protocol,
    )


def _format_aging_findings(results: Results, over_time: TimeSeries) -> list[str]:
    objective = results.objective.upper()
    sentences = []
    if gain := over_time.retraining_gains.get(results.best):
        sentences.append(
            f"In the later folds, retraining changes the {objective} of {results.best} by "
            f"{format_lift(gain)}."
        )
    if decay := over_time.decay:
        sentences.append(
            f"Without retraining, the lead of {results.best} over {decay.reference} changes each "
            f"week by {format_lift(decay.per_week)}."
        )
    return sentences


def _format_minute(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time):%Y-%m-%d %H:%M}"
