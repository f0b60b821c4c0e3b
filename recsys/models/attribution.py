"""Word attributions by occlusion: each rising word is masked in turn and the item is rescored."""

from itertools import groupby

import numpy as np

from recsys.arrays import Ints
from recsys.data.timeline import Split
from recsys.data.times import to_local_date
from recsys.errors import ModelError
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer
from recsys.signals.features import ByWord

MAX_WORDS_PER_ITEM = 5
MIN_EFFECT = 0.001  # for a logit, 0.1% of the odds


def compute_word_attributions(
    model: BoundScorer, segment: int, user: int, items: Ints, times: Ints | None = None
) -> list[dict[str, float]]:
    """Return, for each of `items`, the rising words that increase its score most.

    Each dict maps a word to its effect on the score, in descending order of effect.
    """
    attributions: list[dict[str, float]] = [{} for _ in items]
    positions, words = model.inputs.find_rising_words(segment, items)
    if not len(positions):
        return attributions

    scores = model.score(segment, np.array([user]), items[None], times)[0]
    masked_scores = model.score_with_masked_words(segment, user, items[positions], words, times)
    effects = scores[positions] - masked_scores
    for index in np.argsort(-effects, kind="stable")[: (effects >= MIN_EFFECT).sum()]:
        effect_by_word = attributions[positions[index]]
        if len(effect_by_word) < MAX_WORDS_PER_ITEM:
            effect_by_word[words[index]] = float(effects[index])
    return attributions


def attribute_top_items(
    model: BoundScorer, segment: int, user: int, item_count: int
) -> dict[int, dict[str, float]]:
    """Return the word attributions of the user's top items on sale at the start of `segment`.

    Raises:
        ModelError: If a score is not finite.
    """
    shop = model.inputs.shop
    start_time = shop.timeline.get_segment_start(segment)
    items = np.flatnonzero(shop.items.is_on_sale_during(start_time, start_time + 1))
    if not len(items):
        return {}
    scores = model.score(segment, np.array([user]), items[None])[0]
    if not np.isfinite(scores).all():
        raise ModelError("the model gives scores that are NaN or infinite")
    top_items = items[np.argsort(-scores, kind="stable")[:item_count]]
    attributions = compute_word_attributions(model, segment, user, top_items)
    return dict(zip(top_items.tolist(), attributions, strict=True))


def select_peak_segments(inputs: ModelInputs, split: Split, zone: str) -> list[int]:
    """Return, for each day of `split` in `zone`, the segment in which words have risen most.

    The measure is the sum of the squared rises. Without a `ByWord` signal the result is empty.
    """
    if not inputs.select_snapshots(inputs.first_segment, ByWord):
        return []

    def compute_total_rise(segment: int) -> float:
        snapshots = inputs.select_snapshots(segment, ByWord).values()
        rises = (snapshot.values.astype(np.float64).clip(min=0) for snapshot in snapshots)
        return float(sum(np.square(rise).sum() for rise in rises))

    timeline = inputs.shop.timeline
    days = groupby(
        timeline.get_split_segments(split),
        key=lambda segment: to_local_date(timeline.get_segment_start(segment), zone),
    )
    return [max(segments, key=compute_total_rise) for _, segments in days]
