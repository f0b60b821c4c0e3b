"""Factories that load a follow dataset, mine it and fit a model in the test process."""

from backdrop.tasks.follows.settings import create_default_settings
from recsys.io.follows.files import find_files
from recsys.io.follows.loading import SplitSettings, load_follow_dataset
from recsys.models.hybrid.mining import PADDING, mine_frequent_itemsets, split_into_shards
from recsys.models.hybrid.model import FollowModel
from recsys.paths.storage_path import StoragePath


def load_dataset(directory, seed=0, validation=0.2):
    """Return the `FollowDataset` in `directory` and its `LoadStatistics`."""
    files = find_files(StoragePath.from_location(directory))
    return load_follow_dataset(files, SplitSettings(validation), seed)


def mine_itemsets(keywords, min_support=0.0005, max_size=3, max_count=5000, shard_count=1):
    shards = split_into_shards(keywords, shard_count)
    user_count = sum(shard.shape[0] for shard in shards)
    return mine_frequent_itemsets(
        lambda function: map(function, shards), user_count, min_support, max_size, max_count
    )


def itemsets_to_dict(itemsets, keyword_ids=None):
    """Return totals by tuple of keyword indices, or by tuple of ids if `keyword_ids` is passed."""
    totals = {}
    for row, total in zip(itemsets.keywords, itemsets.totals.tolist(), strict=True):
        keywords = row[row != PADDING]
        if keyword_ids is not None:
            keywords = keyword_ids[keywords]
        totals[tuple(keywords.tolist())] = total
    return totals


def fit_model(dataset, itemsets, variant, settings=(), seed=0):
    """Fit `variant` to the training split. `settings` overrides the defaults, by key."""
    all_settings = create_default_settings().replace_values(dict(settings))
    return FollowModel(variant, all_settings, dataset.graph, itemsets, dataset.train).fit(seed)
