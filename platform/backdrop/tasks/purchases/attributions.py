"""Word attributions for a sample of requests: a model's for the report, and a placebo's."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from backdrop.protocols.task import ATTRIBUTION_SCHEMA, PLACEBO_EFFECT_SCHEMA, TrainingSpec, Weights
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.members import list_members
from recsys.data.times import format_time
from recsys.models.attribution import attribute_top_items, select_peak_segments
from recsys.models.ensemble import EnsembleScorer
from recsys.models.inputs import ModelInputs

TOP_K = 25
BUYERS_PER_SEGMENT = 2  # a known user's features can amplify a word's effect


def compute_attributions(bundle: PurchaseBundle) -> pa.Table:
    """Attribute an unknown user's top `TOP_K` items to words, at each test day's peak segment."""
    shop = bundle.shop
    unknown_user = len(shop.user_ids)
    titles = shop.items.extract_titles() if bundle.supports_explanations else []
    rows: list[dict[str, object]] = []
    for segment in select_peak_segments(bundle.inputs, "test", bundle.zone):
        as_of = format_time(shop.timeline.get_segment_start(segment), bundle.zone)
        attributions = attribute_top_items(bundle.scorer, segment, unknown_user, TOP_K)
        rows += [
            {
                "as_of": as_of,
                "word": word,
                "item_id": shop.items.ids[item],
                "title": titles[item],
                "effect": effect,
            }
            for item, effect_by_word in attributions.items()
            for word, effect in effect_by_word.items()
        ]
    return pa.Table.from_pylist(rows, ATTRIBUTION_SCHEMA)


def compute_total_effects(
    spec: TrainingSpec, member_weights: Sequence[Weights], inputs: ModelInputs, zone: str
) -> pa.Table:
    """Return the sum of each top item's word effects, in a sample of validation requests.

    The requests are at each day's peak segment, for an unknown user and the segment's first
    `BUYERS_PER_SEGMENT` buyers. The table is empty if no signal links words to items.

    Args:
        spec: A model or an ensemble.
        member_weights: The weights of each of its members, or of the one model.
        inputs: The inputs of `spec`, with snapshots for the validation period.
        zone: The shop's time zone.
    """
    segments = select_peak_segments(inputs, "validation", zone)
    if not segments:
        return PLACEBO_EFFECT_SCHEMA.empty_table()
    members = [member for _, member in list_members(spec)]
    scorers = [
        member.load_scorer(inputs, weights)
        for member, weights in zip(members, member_weights, strict=True)
    ]
    scorer = EnsembleScorer(inputs, scorers, [member.weight for member in members])

    shop = inputs.shop
    rows: list[dict[str, object]] = []
    for segment in segments:
        start_time, end_time = shop.timeline.edges[segment : segment + 2].tolist()
        as_of = format_time(start_time, zone)
        start_row, end_row = np.searchsorted(shop.purchases.time, [start_time, end_time])
        buyers = shop.purchases.user[start_row:end_row][:BUYERS_PER_SEGMENT].tolist()
        user_ids = {len(shop.user_ids): None} | {user: shop.user_ids[user] for user in buyers}
        for user, user_id in user_ids.items():
            attributions = attribute_top_items(scorer, segment, user, TOP_K)
            rows += [
                {
                    "as_of": as_of,
                    "user_id": user_id,
                    "item_id": shop.items.ids[item],
                    "effect": sum(effect_by_word.values()),
                }
                for item, effect_by_word in attributions.items()
            ]
    return pa.Table.from_pylist(rows, PLACEBO_EFFECT_SCHEMA)
