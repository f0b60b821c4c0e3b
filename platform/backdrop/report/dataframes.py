"""A run's results as a pandas DataFrame."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass

import pandas as pd

from backdrop.report.notebook import sort_by_validation
from backdrop.runs.result_schema import Results, VariantResult
from recsys.evaluation.intervals import Estimate

LEADING_FIELDS = ("kind", "verdict", "p", "validation", "test")


def build_results_frame(results: Results) -> pd.DataFrame:
    """Return a row for each variant, with nested fields flattened to columns such as `test.mrr`.

    An estimate adds `.low`, `.high` and `.p` to its value's column. Lists are omitted, as are
    fields other than `LEADING_FIELDS` that no variant has.
    """
    variants = sort_by_validation(results.variants, results.objective)
    index = pd.Index([variant.name for variant in variants], name="variant")
    field_names = dict.fromkeys([*LEADING_FIELDS, *(field.name for field in fields(VariantResult))])
    column_groups = [
        pd.DataFrame([dict(_flatten_field(variant, name)) for variant in variants], index)
        for name in field_names
        if name not in ("name", "intervals")
    ]
    flags = pd.DataFrame({"best": index == results.best, "synthetic": results.synthetic}, index)
    return pd.concat([*column_groups, flags], axis="columns")


def _flatten_field(variant: VariantResult, name: str) -> Iterator[tuple[str, object]]:
    """Yield the columns of one field. Each test score is followed by its interval."""
    if name != "test":
        yield from _flatten_value(name, getattr(variant, name))
        return
    for metric, score in variant.test.items():
        yield f"test.{metric}", score
        bounds = _get_bounds(variant.intervals.get(metric, Estimate(score)))
        yield from _flatten_value(f"test.{metric}", bounds)


def _flatten_value(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Estimate):
        yield name, value.value
        value = _get_bounds(value) | {"p": value.p}
    elif is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, Mapping):
        for key, element in value.items():
            yield from _flatten_value(f"{name}.{key}", element)
    elif not isinstance(value, list | tuple) and (value is not None or name in LEADING_FIELDS):
        yield name, value


def _get_bounds(estimate: Estimate) -> dict[str, float]:
    """Return `low` and `high`, with NaN for a missing one so that their columns are numeric."""
    bounds = {"low": estimate.low, "high": estimate.high}
    return {name: math.nan if bound is None else bound for name, bound in bounds.items()}
