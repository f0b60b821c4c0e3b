"""Builds the tables of a run's report."""

from collections.abc import Iterable, Mapping, Sequence

from backdrop.config.formatting import format_count, format_key_values
from backdrop.report.attributions import format_threshold_note
from backdrop.report.backtest import build_daily_table, build_fold_table
from backdrop.report.lead_lag import build_lead_lag_table
from backdrop.report.leaderboard import rank_variants, select_explaining_variant, sort_ablations
from backdrop.report.table import (
    COUNT_FORMAT,
    LIFT_FORMAT,
    PERCENT_FORMAT,
    SCORE_FORMAT,
    Cell,
    NumericCell,
    PValueCell,
    ReportTable,
)
from backdrop.runs.result_schema import Estimates, Results, StreamStatistics, VariantResult
from recsys.evaluation.intervals import Estimate
from recsys.evaluation.verdicts import PRIMARY_WEIGHT

MAX_TITLE_LENGTH = 80


def build_tables(results: Results, stream: StreamStatistics) -> dict[str, ReportTable]:
    """Return the non-empty tables by name."""
    tables = [
        build_leaderboard_table(results),
        build_verdict_table(results),
        build_gain_table(results),
        build_representation_table(results),
        build_baseline_table(results),
        build_ablation_table(results),
        build_full_ranking_table(results),
        build_fold_table(results),
        build_daily_table(results),
        build_slice_table(results),
        build_slice_lift_table(results),
        build_best_params_table(results),
        build_ensemble_table(results),
        build_dropped_rows_table(results),
        build_attribution_table(results),
        build_stream_table(stream),
        build_lead_lag_table(stream.lead_lag),
    ]
    return {table.name: table for table in tables if table.rows}


def build_leaderboard_table(results: Results) -> ReportTable:
    objective = results.objective
    variants = rank_variants(results)
    scores = _build_score_cells(
        results, {variant.name: variant.intervals for variant in variants}, [objective]
    )
    rows = [
        [
            variant.name,
            variant.kind,
            _build_validation_cell(variant, objective),
            *scores[variant.name],
            ""
            if variant.name == results.best
            else _build_lift_cell(variant.over_best.get(objective)),
        ]
        for variant in variants
    ]
    return ReportTable(
        "leaderboard",
        f"Leaderboard, by test {objective.upper()}",
        f"{results.best} was selected on validation data, and the last column is paired with it. "
        "Each interval is for a single comparison.",
        ["variant", "kind", "validation", "test", f"over {results.best}"],
        rows,
        results.protocol,
    )


def build_verdict_table(results: Results) -> ReportTable:
    objective = results.objective
    rows = [
        [
            variant.name,
            str(variant.verdict),
            _build_lift_cell(variant.lift.get(objective)),
            _build_lift_cell(variant.over_placebo.get(objective)),
            "" if variant.p is None else PValueCell(Estimate(variant.p)),
            str(variant.reason),
        ]
        for variant in results.fused_variants
    ]
    title = f"Verdicts, by paired lift in test {objective.upper()}"
    note = (
        "Each interval is for a single comparison. The verdict follows the p-value: for a gain it "
        "is that of the weaker comparison, corrected for the number of variants (Holm)."
    )
    if results.primary and len(rows) > 1:
        title += f", with {results.primary} as primary"
        note += (
            " The primary variant was selected by its validation lift in the search, and has "
            f"{PRIMARY_WEIGHT:.0%} of the significance level."
        )
    return ReportTable(
        "verdicts",
        title,
        note,
        ["variant", "verdict", "over control", "over placebo", "p", "why"],
        rows,
        results.protocol,
    )


def build_gain_table(results: Results) -> ReportTable:
    """Compare each fused variant with its control, like Table 2 of the paper."""
    control_names = dict.fromkeys(str(variant.control) for variant in results.fused_variants)
    variants = [*(results[name] for name in control_names), *results.fused_variants]
    scores = _build_score_cells(
        results, {variant.name: variant.intervals for variant in variants}, results.metrics
    )
    rows = [[name, *scores[name]] for name in control_names]
    for variant in results.fused_variants:
        control_scores = results[str(variant.control)].test
        relative_lifts = [
            _build_relative_lift_cell(variant.lift[metric], control_scores[metric])
            for metric in results.metrics
        ]
        rows.append([variant.name, *scores[variant.name]])
        rows.append([f"{variant.name} increase", *relative_lifts])
    return ReportTable(
        "gains",
        "Accuracy with and without the stream",
        "An increase is the paired lift relative to the control's score. Use it instead of "
        "checking whether the scores' intervals overlap: daily variation affects all models alike.",
        ["variant", *_list_metric_headings(results)],
        rows,
        results.protocol,
    )


def build_representation_table(results: Results) -> ReportTable:
    """Compare the fused variants with each other, like Table 3 of the paper."""
    names = [variant.name for variant in results.fused_variants if variant.name != results.best]
    return _build_comparison_table(
        results, names, "representations", "The representations compared"
    )


def build_baseline_table(results: Results) -> ReportTable:
    """Compare every variant without a verdict on the stream with the best one."""
    ranked = rank_variants(results)
    unranked = [variant for variant in results.variants if variant not in ranked]
    names = [
        variant.name
        for variant in (*ranked, *unranked)
        if variant not in results.fused_variants and variant.name != results.best
    ]
    title = "Controls, baselines and placebos" if results.fused_variants else "Models and baselines"
    if any(variant.kind == "ablation" for variant in unranked):
        title += ", with ablations"
    return _build_comparison_table(results, names, "rivals", title)


def build_ablation_table(results: Results) -> ReportTable:
    ablations = sort_ablations(results)
    is_retrained = [results[name].kind == "ablation" for name in ablations]
    methods = []
    if any(is_retrained):
        methods.append(
            "A variant named with ~ was retrained with the settings and seeds of the whole model."
        )
    if not all(is_retrained):
        methods.append(
            "The variants with and without a part were searched separately, and the variance of "
            "the searches is not included."
        )
    rows: list[list[Cell]] = [
        [
            ablation.part,
            ablation.verdict,
            ablation.whole,
            name,
            NumericCell(ablation.gain, LIFT_FORMAT),
            PValueCell(Estimate(ablation.p)),
        ]
        for name, ablation in ablations.items()
    ]
    return ReportTable(
        "ablations",
        f"What each part adds, in paired test {results.objective.upper()}",
        f"{' '.join(methods)} Each interval is for a single comparison. The verdict follows the "
        "p-value, which is corrected for the number of comparisons (Holm).",
        ["part", "verdict", "with it", "without it", "gain", "p"],
        rows,
        results.protocol,
    )


def build_full_ranking_table(results: Results) -> ReportTable:
    objective = results.objective
    variants = [variant for variant in rank_variants(results) if variant.full]
    metrics = list(dict.fromkeys(metric for variant in variants for metric in variant.full))
    scores = _build_score_cells(
        results, {variant.name: variant.full for variant in variants}, metrics
    )
    case_count = results.cases["test"]
    sample = (
        "The" if results.full_cases == case_count else f"A random {results.full_cases:,} of the"
    )
    sampled_heading = f"{objective.upper()} under {results.protocol}"
    return ReportTable(
        "full",
        "Ranking everything that is on sale",
        f"{sample} {format_count(case_count, 'test case')}, ranked by each exported model, so the "
        "intervals resample days only.",
        ["variant", *map(str.upper, metrics), sampled_heading],
        [
            [variant.name, *scores[variant.name], NumericCell(variant.intervals[objective])]
            for variant in variants
        ],
        "full ranking",
    )


def build_slice_table(results: Results) -> ReportTable:
    scores = _build_score_cells(
        results,
        {variant.name: variant.slices for variant in rank_variants(results) if variant.slices},
        _list_slice_headings(results),
    )
    case_counts = ", ".join(f"{name} {count:,}" for name, count in results.slice_cases.items())
    return ReportTable(
        "slices",
        f"Test {results.objective.upper()} by slice",
        f"{results.slicing} Cases: {case_counts}.",
        ["variant", *_list_slice_headings(results)],
        [[name, *cells] for name, cells in scores.items() if cells],
        results.protocol,
    )


def build_slice_lift_table(results: Results) -> ReportTable:
    return ReportTable(
        "slice-lifts",
        f"Lift in test {results.objective.upper()} over the control, by slice",
        "These intervals are not corrected for multiple comparisons: expect one in twenty to "
        "exclude 0 by chance.",
        ["variant", *_list_slice_headings(results)],
        [
            [variant.name, *map(_build_lift_cell, variant.slice_lifts.values())]
            for variant in results.fused_variants
        ],
        results.protocol,
    )


def build_attribution_table(results: Results) -> ReportTable:
    """List the word attributions of the best variant, on validation data, that has any."""
    best = select_explaining_variant(results) or results[results.best]
    rows: list[list[Cell]] = [
        [
            attribution.word,
            attribution.as_of,
            item.item_id,
            item.title[:MAX_TITLE_LENGTH],
            NumericCell(Estimate(item.effect), "+.2f"),
        ]
        for attribution in best.movers
        for item in attribution.items
    ]
    return ReportTable(
        "words",
        f"The words that raised items most in {best.name}",
        "An effect is how much the item's score, a logit, would fall if the word were posted at "
        "its usual rate. It describes the model and does not validate it: the model's verdict is "
        f"“{best.verdict}”. Each word is shown at its peak in the test period, with the items "
        "that it raised most among the top items for an unknown user. "
        + format_threshold_note(best.effect_threshold),
        ["word", "as of", "item", "title", "effect"],
        rows,
    )


def build_best_params_table(results: Results) -> ReportTable:
    objective = results.objective
    rows: list[list[Cell]] = [
        [
            variant.name,
            _build_count_cell(variant.trials),
            _build_validation_cell(variant, objective),
            format_key_values(variant.params),
        ]
        for variant in results.searched_variants
    ]
    return ReportTable(
        "winners",
        "Each variant's winning settings",
        "The score is the mean over fresh seeds, not that of the winning trial.",
        ["variant", "trials", f"validation {objective.upper()}", "settings"],
        rows,
        results.protocol,
    )


def build_ensemble_table(results: Results) -> ReportTable:
    rows: list[list[Cell]] = [
        [member.variant, _build_count_cell(member.seed), NumericCell(Estimate(member.weight))]
        for variant in results.variants
        if variant.ensemble
        for member in variant.ensemble.members
    ]
    return ReportTable(
        "ensemble",
        "The ensemble's members",
        "They are in the order of selection. The weights were fitted on validation data, so the "
        "ensemble's validation score is slightly optimistic. Its test score is not.",
        ["variant", "seed", "weight"],
        rows,
    )


def build_dropped_rows_table(results: Results) -> ReportTable:
    rows: list[list[Cell]] = [
        [table_name, reason, _build_count_cell(row_count)]
        for table_name, dropped_counts in results.left_out.items()
        for reason, row_count in dropped_counts.items()
    ]
    return ReportTable("left-out", "Dropped input rows", "", ["table", "reason", "rows"], rows)


def build_stream_table(stream: StreamStatistics) -> ReportTable:
    rows: list[list[Cell]] = [
        [
            day.day,
            day.period,
            _build_count_cell(day.posts),
            _build_count_cell(day.purchases),
            ", ".join(day.emerging),
        ]
        for day in stream.days
    ]
    return ReportTable(
        "stream",
        "The stream day by day",
        "A day begins with its first segment. Words are sorted by their rise, largest first.",
        ["day", "period", "posts", "purchases", "top emerging words"],
        rows,
    )


def _build_comparison_table(
    results: Results, variant_names: Sequence[str], table_name: str, title: str
) -> ReportTable:
    best_name = results.best
    objective = results.objective
    scores = _build_score_cells(
        results,
        {name: results[name].intervals for name in (*variant_names, best_name)},
        results.metrics,
    )
    rows = [
        [name, *scores[name], _build_lift_cell(results[name].over_best.get(objective))]
        for name in variant_names
    ]
    if rows:
        rows.append([best_name, *scores[best_name], ""])
    return ReportTable(
        table_name,
        title,
        "The last row was selected on validation data, and the last column is paired with it.",
        ["variant", *_list_metric_headings(results), f"{objective.upper()} over {best_name}"],
        rows,
        results.protocol,
    )


def _build_score_cells(
    results: Results, rows: Mapping[str, Estimates], columns: Sequence[str]
) -> dict[str, list[Cell]]:
    """Return each row's cells, with the best of each column marked. A missing score is empty."""

    def build_cell(estimates: Estimates, column: str) -> Cell:
        if column not in estimates:
            return ""
        select_best = min if column in (results.lower_is_better or ()) else max
        best_value = select_best(row[column].value for row in rows.values() if column in row)
        return NumericCell(estimates[column], SCORE_FORMAT, estimates[column].value == best_value)

    return {name: [build_cell(row, column) for column in columns] for name, row in rows.items()}


def _build_validation_cell(variant: VariantResult, objective: str) -> Cell:
    score = variant.validation.get(objective)
    return "" if score is None else NumericCell(Estimate(score))


def _build_relative_lift_cell(lift: Estimate, control_score: float) -> Cell:
    if not control_score:
        return ""
    low, high = (None if end is None else end / control_score for end in (lift.low, lift.high))
    return NumericCell(Estimate(lift.value / control_score, low, high), PERCENT_FORMAT)


def _build_lift_cell(lift: Estimate | None) -> Cell:
    return "" if lift is None else NumericCell(lift, LIFT_FORMAT)


def _build_count_cell(count: int) -> NumericCell:
    return NumericCell(Estimate(count), COUNT_FORMAT)


def _list_metric_headings(results: Results) -> Iterable[str]:
    return map(str.upper, results.metrics)


def _list_slice_headings(results: Results) -> list[str]:
    return [name for name, case_count in results.slice_cases.items() if case_count]
