"""The `compare` command."""

import json
import re
from dataclasses import asdict

from backdrop import api
from backdrop.cli import output
from backdrop.cli.differences import (
    DIFFERENCE_HEADER,
    format_difference_cells,
    format_score_pair_cells,
)
from backdrop.config.formatting import format_count
from backdrop.sweep.run_comparison import RunComparison, VariantComparison

SHORT_HASH_LENGTH = 8


def run_compare_command(
    run_a: str, run_b: str, variant_a: str | None, variant_b: str | None, as_json: bool
) -> None:
    """Print how the inputs of two runs differ, and the paired differences of their scores."""
    comparison = api.compare(run_a, run_b, variant_a=variant_a, variant_b=variant_b)
    if as_json:
        output.print_json(asdict(comparison))
        return
    output.print_line(f"A: {comparison.run_a}\nB: {comparison.run_b}\n")
    _print_input_differences(comparison)
    _print_request_counts(comparison)
    _print_scores(comparison)
    for warning in comparison.cautions:
        output.print_line(warning)


def _print_input_differences(comparison: RunComparison) -> None:
    rows = [
        [section, entry.key, _format_value(entry.a), _format_value(entry.b)]
        for section, entries in comparison.differences.items()
        for entry in entries
    ]
    if rows:
        output.print_heading("Inputs that differ", is_synthetic=False)
        output.print_table(["section", "key", "A", "B"], rows, numeric_columns=())
    else:
        output.print_line("The runs have the same settings, search, data and versions.")


def _print_request_counts(comparison: RunComparison) -> None:
    counts = comparison.requests
    candidates = ", with the same candidates" if counts.same_candidates == counts.shared else ""
    output.print_line(
        f"A has {format_count(counts.a, 'test request')} and B has {counts.b:,}. "
        f"They share {counts.shared:,}{candidates}.\n"
    )


def _print_scores(comparison: RunComparison) -> None:
    header = ["A", "B", *(("B − A", *DIFFERENCE_HEADER) if comparison.paired else ())]
    numeric_columns = range(1, len(header) + 1)

    def format_cells(variants: VariantComparison, metric: str) -> list[str]:
        cells = [
            f"{scores.test[metric]:.4f}" if metric in scores.test else ""
            for scores in (variants.a, variants.b)
        ]
        if metric in variants.difference:
            cells += format_difference_cells(variants.difference[metric])
        return cells

    selected = comparison.selected
    label_a, label_b = (
        f"{scores.variant} ({format_count(scores.seeds, 'seed')})"
        for scores in (selected.a, selected.b)
    )
    output.print_heading(f"{label_a} in A, and {label_b} in B", comparison.synthetic)
    metrics = {**selected.a.test, **selected.b.test}
    rows = [[metric, *format_cells(selected, metric)] for metric in metrics]
    output.print_table(["metric", *header], rows, numeric_columns)
    if comparison.slices:
        output.print_heading(f"Their test {comparison.metric} by slice", comparison.synthetic)
        rows = [
            [name, *format_score_pair_cells(scores.a, scores.b, scores.difference)]
            for name, scores in comparison.slices.items()
        ]
        output.print_table(["slice", *header], rows, numeric_columns)
    if comparison.variants:
        metric = comparison.metric
        output.print_heading(f"Test {metric} of the variants in both runs", comparison.synthetic)
        rows = [[pair.a.variant, *format_cells(pair, metric)] for pair in comparison.variants]
        output.print_table(["variant", *header], rows, numeric_columns)


def _format_value(value: object) -> str:
    if value is None:
        return "not set"
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    return value[:SHORT_HASH_LENGTH] if re.fullmatch("[0-9a-f]{30,}", value) else value
