"""The summary of a run that a notebook displays."""

import math
from collections.abc import Iterable

from backdrop.report import advice, summary
from backdrop.report.templates import render_template
from backdrop.runs.result_schema import Results, VariantResult


def render_run_summary(results: Results, location: str) -> str:
    """Return an HTML fragment with the conclusion and a leaderboard. All text is escaped."""
    variants = (variant for variant in results.variants if variant.kind != "placebo")
    return render_template(
        "notebook.html.jinja",
        results=results,
        location=location,
        summary=summary,
        warnings=advice.list_warnings(results, location),
        variants=sort_by_validation(variants, results.objective),
    )


def sort_by_validation(variants: Iterable[VariantResult], objective: str) -> list[VariantResult]:
    """Sort by descending validation score. Variants without one are last."""
    return sorted(variants, key=lambda variant: -variant.validation.get(objective, -math.inf))
