"""Keyword analysis: selection of keyword classes from the frequent itemsets."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Ints
from recsys.models.hybrid.mining import PADDING, FrequentItemsets
from recsys.settings import Between, Section


@dataclass(frozen=True)
class MiningSettings(Section):
    """Limits on mining: at most `size` keywords per itemset, and at most `most` itemsets."""

    name = "mining"
    size: Annotated[int, Between(1, 5)] = 3
    most: Annotated[int, Between(1, 100_000)] = 5000


@dataclass(frozen=True)
class ClassSettings(Section):
    """The minimum support and the minimum rule confidence of a keyword class."""

    name = "classes"
    support: Annotated[float, Between(1e-6, 1)] = 0.002
    confidence: Annotated[float, Between(0, 1)] = 0.7


def select_keyword_classes(
    itemsets: FrequentItemsets, settings: ClassSettings, max_size: int
) -> Ints:
    """Select the itemsets in which a rule "the other keywords imply this keyword" is confident.

    Every frequent keyword is also a class on its own, so a keyword may be in several classes.

    Returns:
        (classes, size) keyword indices, padded with `PADDING`.
    """
    itemsets = itemsets.filter_itemsets(settings.support, max_size, len(itemsets))
    is_class = itemsets.sizes == 1
    for size in range(2, max_size + 1):
        has_size = itemsets.sizes == size
        subset_totals = itemsets.get_subset_totals(itemsets.keywords[has_size, :size])
        min_totals = settings.confidence * subset_totals.min(axis=1)
        is_class[has_size] = itemsets.totals[has_size] >= min_totals
    return itemsets[is_class].keywords


def build_membership_matrix(keyword_classes: Ints, keyword_count: int) -> sparse.csr_array:
    """Build a (keywords, classes) matrix with 1 where the keyword is in the class."""
    is_keyword = keyword_classes != PADDING
    class_indices, _ = np.nonzero(is_keyword)
    coordinates = keyword_classes[is_keyword], class_indices
    shape = keyword_count, len(keyword_classes)
    return sparse.csr_array((np.ones(len(class_indices)), coordinates), shape)
