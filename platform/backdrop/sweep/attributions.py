"""Selects the words with the largest effects on item scores, for results.json and the report."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from math import hypot
from operator import itemgetter
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.protocols.evidence import select_significant_effects
from backdrop.protocols.task import ATTRIBUTIONS, Task
from backdrop.runs.result_schema import ItemAttribution, VariantResult, WordAttribution
from backdrop.sweep.final_models import FinalModel
from backdrop.sweep.placebo_effects import list_placebo_effects

MAX_WORDS = 20
MAX_ITEMS_PER_WORD = 3
MIN_EFFECT_RATIO = 0.1  # of an item's effect to the word's largest effect at the same time


def add_attributions(
    results: Sequence[VariantResult], models: Sequence[FinalModel], task: Task
) -> list[VariantResult]:
    """Set `effect_threshold` and `movers` in the result of each of `models`. It needs verdicts."""
    verdicts = {result.name: result.verdict for result in results}
    placebo_effects = {entry.model.name: entry for entry in list_placebo_effects(models, task)}
    updated_results = []
    for result, model in zip(results, models, strict=True):
        threshold = None
        if effects := placebo_effects.get(model.name):
            threshold = effects.compute_threshold(verdicts[result.component_variants[0]])
        path = model.run.get_artifact_path(ATTRIBUTIONS, model.name)
        movers = []
        if model.is_exported and path.exists():
            movers = select_top_attributions(pq.read_table(path), threshold)
        updated_results.append(replace(result, movers=movers, effect_threshold=threshold))
    return updated_results


def select_top_attributions(
    attributions: pa.Table, effect_threshold: float | None = None
) -> list[WordAttribution]:
    """Return the top words of a table with `ATTRIBUTION_SCHEMA`, each at its peak time.

    Words are ranked by the L2 norm of their effects on their top items at one time. The maximum
    would favor a word with one outlier, and the sum a word with many small effects. Effects that a
    response would drop at `effect_threshold` are ignored.
    """
    rows = attributions.to_pylist()
    if effect_threshold is not None:
        rows = _drop_placebo_effects(rows, effect_threshold)
    top_items: dict[tuple[str, str], list[ItemAttribution]] = {}  # by word and time
    for row in sorted(rows, key=itemgetter("effect"), reverse=True):
        items = top_items.setdefault((row["word"], row["as_of"]), [])
        if len(items) == MAX_ITEMS_PER_WORD:
            continue
        if not items or row["effect"] >= MIN_EFFECT_RATIO * items[0].effect:
            items.append(ItemAttribution(row["item_id"], row["title"], row["effect"]))

    norms = {key: hypot(*(item.effect for item in items)) for key, items in top_items.items()}
    peaks: dict[str, WordAttribution] = {}
    for word, as_of in sorted(norms, key=lambda key: -norms[key]):
        peaks.setdefault(word, WordAttribution(word, as_of, top_items[word, as_of]))
    return list(peaks.values())[:MAX_WORDS]


def _drop_placebo_effects(rows: Sequence[dict[str, Any]], threshold: float) -> list[dict[str, Any]]:
    get_item_key = itemgetter("as_of", "item_id")
    return [
        row
        for _, item_rows in groupby(sorted(rows, key=get_item_key), get_item_key)
        for row in select_significant_effects(list(item_rows), itemgetter("effect"), threshold)
    ]
