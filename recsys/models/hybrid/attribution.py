"""Attributions of a score to the keyword classes that the user and the item share."""

from dataclasses import replace

import numpy as np

from recsys.models.hybrid.mining import PADDING
from recsys.models.hybrid.model import FollowModel
from recsys.models.hybrid.pairs import PairFeatures

MAX_CLASSES_PER_ITEM = 5


def compute_class_attributions(model: FollowModel, pairs: PairFeatures) -> list[dict[str, float]]:
    """Return, for each of one user's `pairs`, the shared keyword classes with the largest effects.

    Each dict maps a class name, such as `12+573`, to the decrease in the score if the user had no
    interest in that class. Effects are in descending order, and may be zero or negative.
    """
    attributions: list[dict[str, float]] = [{} for _ in pairs.item]
    grading_model = model.grading_model
    if grading_model is None:
        return attributions
    interest_model = grading_model.interests
    user_interests = interest_model.compute_user_interests(pairs.user[:1])
    shared_interests = interest_model.item_interests[pairs.item][:, user_interests.indices]
    pair_indices, entry_indices = shared_interests.nonzero()
    if not len(pair_indices):
        return attributions

    # One copy of the user's interests per shared class, with that class set to 0.
    masked_entries, masked_rows = np.unique(entry_indices, return_inverse=True)
    masked_interests = user_interests[np.zeros_like(masked_entries)]
    masked_interests.data[masked_interests.indptr[:-1] + masked_entries] = 0
    fondness, similarity = grading_model.match_items(
        masked_interests, masked_rows, pairs.item[pair_indices]
    )
    masked_pairs = replace(pairs[pair_indices], fondness=fondness, similarity=similarity)
    effects = model.score(pairs)[pair_indices] - model.score(masked_pairs)

    class_indices = user_interests.indices[entry_indices]
    order = np.lexsort((class_indices, -effects, pair_indices))
    sorted_pairs = pair_indices[order]
    rank_in_pair = np.arange(len(order)) - np.searchsorted(sorted_pairs, sorted_pairs)
    for index in order[rank_in_pair < MAX_CLASSES_PER_ITEM]:
        keywords = interest_model.keyword_classes[class_indices[index]]
        class_name = "+".join(map(str, model.graph.keyword_ids[keywords[keywords != PADDING]]))
        attributions[pair_indices[index]][class_name] = float(effects[index])
    return attributions
