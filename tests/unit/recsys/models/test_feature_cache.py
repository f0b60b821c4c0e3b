from dataclasses import replace
from unittest.mock import Mock, patch

import numpy as np
import pytest

from recsys.data.times import HOUR
from recsys.models import inputs as inputs_module
from recsys.models.feature_cache import ENTRY_OVERHEAD_BYTES, ArrayStore
from recsys.models.inputs import ModelInputs
from recsys.models.requests import Requests
from recsys.registry import BUILTIN_REGISTRY
from recsys.signals.realtime import RealtimeFeatures
from recsys.testing.scenario import SEGMENT_HOURS, Scenario, create_settings

SEGMENT = 9
HOUR_INDEX = SEGMENT * SEGMENT_HOURS
USERS = np.arange(6)
CANDIDATES = np.arange(30).reshape(6, 5)
TIMES = np.full(6, (HOUR_INDEX + 5) * HOUR)
QUERY = USERS, CANDIDATES, TIMES


@pytest.fixture(autouse=True)
def empty_process_store(monkeypatch):
    monkeypatch.setattr(inputs_module, "PROCESS_STORE", ArrayStore())


@pytest.fixture(scope="module")
def inputs():
    scenario = Scenario.generate()
    settings = create_settings(BUILTIN_REGISTRY.list_sections(), {})
    snapshots = {}
    for name in "shop", "realtime", "affinity", "buzz":
        signal = settings.build_component(BUILTIN_REGISTRY.signals[name])
        ((_, snapshot),) = scenario.run_signal(signal, [HOUR_INDEX])
        snapshots[name] = {SEGMENT: snapshot}
    return ModelInputs.from_shop(scenario.shop_data, scenario.features, snapshots)


def compute_features(inputs, query=QUERY):
    return Requests(inputs, SEGMENT, *query).features


def replace_snapshot(inputs, name, **changes):
    snapshot = replace(inputs.snapshots[name][SEGMENT], **changes)
    return replace(inputs, snapshots=inputs.snapshots | {name: {SEGMENT: snapshot}})


def replace_catalog(inputs, **changes):
    catalog = replace(inputs.shop_data.catalog, **changes)
    return replace(inputs, shop_data=replace(inputs.shop_data, catalog=catalog))


INPUT_CHANGES = {
    "setting": lambda inputs: replace_snapshot(inputs, "realtime", history_length=1),
    "ablation": lambda inputs: replace_snapshot(
        inputs, "shop", removed_groups=frozenset({"repeat", "history"})
    ),
    "snapshot": lambda inputs: replace_snapshot(
        inputs, "buzz", values=inputs.snapshots["buzz"][SEGMENT].values + 1
    ),
    "purchases": lambda inputs: replace(
        inputs, shop_data=Scenario.generate().replace_future(HOUR_INDEX).shop_data
    ),
    "words": lambda inputs: replace_catalog(inputs, weights=2 * inputs.shop_data.catalog.weights),
    "vectors": lambda inputs: replace(
        inputs, features=replace(inputs.features, items=inputs.features.items[::-1].copy())
    ),
}


@pytest.mark.parametrize("change", INPUT_CHANGES)
def test_process_cache_recomputes_for_other_inputs(inputs, change):
    original = compute_features(inputs.with_process_cache())
    other_inputs = INPUT_CHANGES[change](inputs)

    actual = compute_features(other_inputs.with_process_cache())

    np.testing.assert_array_equal(actual, compute_features(other_inputs))
    assert not np.array_equal(actual, original)


@pytest.mark.parametrize(
    "query",
    [
        (USERS + 1, CANDIDATES, TIMES),
        (USERS, CANDIDATES + 1, TIMES),
        (USERS, CANDIDATES, TIMES - HOUR),
    ],
)
def test_process_cache_recomputes_for_other_requests(inputs, query):
    compute_features(inputs.with_process_cache())

    actual = compute_features(inputs.with_process_cache(), query)

    np.testing.assert_array_equal(actual, compute_features(inputs, query))


def test_process_cache_keeps_groups_that_another_model_does_not_use(inputs):
    requests = Requests(inputs.with_process_cache(), SEGMENT, *QUERY)
    requests.compute_pair_features(frozenset({"velocity"}))

    np.testing.assert_array_equal(requests.features, compute_features(inputs))


def test_process_cache_shares_features_of_equal_copies(inputs):
    expected = compute_features(inputs.with_process_cache())
    copy = replace(replace_snapshot(inputs, "realtime"), shop_data=Scenario.generate().shop_data)

    with patch.object(RealtimeFeatures, "get_pair_features", side_effect=AssertionError):
        actual = compute_features(copy.with_process_cache())

    np.testing.assert_array_equal(actual, expected)


def test_array_store_evicts_least_recently_used():
    store = ArrayStore(max_bytes=2 * (800 + ENTRY_OVERHEAD_BYTES))
    compute = Mock(side_effect=lambda: np.zeros(100))

    call_counts = []
    for key in "abacab":
        store.get_or_compute(key, compute)
        call_counts.append(compute.call_count)

    assert call_counts == [1, 2, 2, 3, 3, 4]
