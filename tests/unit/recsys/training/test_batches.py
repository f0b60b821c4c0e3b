import numpy as np

from recsys.training.batches import TrainingSet
from tests.support.training_factories import make_parity_dataset


def test_iter_batches_yields_each_training_purchase_once_in_its_segment():
    shop_data, features, _ = make_parity_dataset()
    shop = shop_data.shop
    training_set = TrainingSet.from_shop(shop, features)

    batches = list(training_set.iter_batches(4, 7, np.random.default_rng(0)))

    actual = [(batch.segment, item) for batch in batches for item in batch.candidates[:, 0]]
    purchases = shop.purchases.select_between(*shop.timeline.get_split_range("train"))
    assert sorted(actual) == sorted(zip(purchases.time // 100, purchases.item, strict=True))
    assert max(len(batch.users) for batch in batches) == 7
