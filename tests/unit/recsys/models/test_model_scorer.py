import pickle
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest

from recsys.data.times import HOUR
from recsys.models import Model, model_scorer
from recsys.models.feature_cache import FeatureCache
from recsys.models.inputs import ModelInputs
from recsys.models.model_scorer import ModelScorer
from recsys.models.requests import Requests
from recsys.signals import Past
from recsys.signals.shop import ShopSignal
from recsys.testing.scenario import Scenario

SEGMENT = 9
USERS = np.arange(3)
CANDIDATES = np.array([[1, 2], [2, 5], [7, 0]])


class MutatingModel(Model):
    """Sums the features, and then overwrites the arrays that it read."""

    def score(self, requests):
        scores = requests.features.sum(axis=2)
        for array in requests.pair_features, requests.text_similarities, requests.items.features:
            array[:] = 9
        return scores


@pytest.fixture(scope="module")
def inputs():
    scenario = Scenario.generate()
    hour = scenario.shop_data.shop.timeline.get_segment_start(SEGMENT) // HOUR
    _, snapshot = ShopSignal().step({}, Past(None, hour, scenario.shop_data, "sales"))
    return ModelInputs.from_shop(
        scenario.shop_data, scenario.features, {"shop": {SEGMENT: snapshot}}
    )


def spy_on(method_name):
    method = getattr(ModelInputs, method_name)
    return patch.object(ModelInputs, method_name, autospec=True, side_effect=method)


def test_score_keeps_cached_features_from_model(inputs, monkeypatch):
    monkeypatch.setattr(model_scorer, "MAX_CHUNK_VALUES", 1)  # a chunk for each request
    scorer = ModelScorer(MutatingModel(), replace(inputs, feature_cache=FeatureCache()))

    scores = [scorer.score(SEGMENT, USERS, CANDIDATES) for _ in range(2)]

    expected = Requests(inputs, SEGMENT, USERS, CANDIDATES).features.sum(axis=2)
    np.testing.assert_allclose(scores, [expected] * 2, rtol=1e-6)


def test_import_item_cache_leaves_only_other_items_to_compute(inputs):
    cache = ModelScorer(MutatingModel(), inputs).export_item_cache(SEGMENT, np.array([5, 2, 1]))
    scorer = ModelScorer(MutatingModel(), inputs)
    scorer.import_item_cache(SEGMENT, pickle.loads(pickle.dumps(cache)))

    with spy_on("get_item_features") as spy:
        scores = scorer.score(SEGMENT, USERS, CANDIDATES)

    expected = Requests(inputs, SEGMENT, USERS, CANDIDATES).features.sum(axis=2)
    np.testing.assert_array_equal(scores, expected)
    assert [call.args[2].tolist() for call in spy.call_args_list] == [[0, 7]]
