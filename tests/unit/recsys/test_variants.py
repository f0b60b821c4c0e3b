from dataclasses import replace

import numpy as np
import pytest

from recsys.errors import ConfigError, SignalError
from recsys.models.inputs import ModelInputs
from recsys.models.requests import Requests
from recsys.registry import BUILTIN_REGISTRY, MODELS
from recsys.signals import SIGNALS
from recsys.signals.snapshots import validate_snapshot
from recsys.testing.scenario import Scenario, create_settings
from recsys.variants import FeatureGroup, VariantSpec, remove_feature_groups

REGISTRY = replace(BUILTIN_REGISTRY, models=MODELS | {"mine": MODELS["neumf"]})
SEGMENT = 9


@pytest.mark.parametrize(
    ("variant", "expected_name", "expected_control"),
    [
        ("neumf", "base", None),
        ("neumf:buzz+shop", "shop+buzz", "shop"),
        ("mine", "mine:base", None),
        ("mine: boew", "mine:boew", "mine:base"),
        (
            "buzz+shop~buzz.title~shop.repeat",
            "shop+buzz~shop.repeat~buzz.title",
            "shop~shop.repeat",
        ),
        ("shop+boew~boew", "shop+boew~boew", None),
        ("recent", "recent", None),
    ],
)
def test_variant_spec_has_canonical_name_and_control(variant, expected_name, expected_control):
    spec = VariantSpec.parse(variant, REGISTRY)

    assert spec.name == expected_name
    assert (spec.control and spec.control.name) == expected_control


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ("nuemf:shop", "unknown model 'nuemf'"),
        ("mine+shop", "mine is not a signal"),
        ("recent:shop", "can't be given signals"),
        ("shop~shop.repeats", "did you mean 'shop.repeat'"),
        ("shop~buzz.title", "unknown feature group"),
        ("base~shop", "has no signal"),
        ("mine:", "unknown variant"),
    ],
)
def test_variant_spec_rejects_invalid_name(variant, message):
    with pytest.raises(ConfigError, match=message):
        VariantSpec.parse(variant, REGISTRY)


def compute_features(signal_name, groups):
    """Return the nonzero columns of a request's features, and the number of trending words."""
    scenario = Scenario.generate()
    catalog = replace(scenario.shop_data.catalog, attributes=np.ones((40, 1), np.float32))
    scenario = replace(scenario, shop_data=replace(scenario.shop_data, catalog=catalog))
    settings = create_settings(REGISTRY.list_sections(), {"graph.phi": 0.5})
    ((_, output),) = scenario.run_signal(settings.build_component(SIGNALS[signal_name]), [54])
    snapshot = validate_snapshot(signal_name, output, scenario.shop_data)
    snapshots = remove_feature_groups({signal_name: {SEGMENT: snapshot}}, groups)
    inputs = ModelInputs.from_shop(scenario.shop_data, scenario.features, snapshots)
    features = Requests(inputs, SEGMENT, np.arange(30), np.tile(np.arange(40), (30, 1))).features
    words, _ = inputs.find_rising_words(SEGMENT, np.arange(40))
    return set(np.flatnonzero(features.any(axis=(0, 1)))), len(words)


@pytest.mark.parametrize("name", ["shop", "realtime"])
def test_groups_together_remove_every_feature_of_the_signal(name):
    _, *groups = VariantSpec.parse(name, REGISTRY).list_groups().values()
    all_columns, _ = compute_features(name, [])

    for group in groups:
        assert compute_features(name, [group])[0] < all_columns, group.label
    # The text similarity and the two user attributes are not the signal's.
    assert len(compute_features(name, groups)[0]) == 3


def test_baseline_reads_its_own_signals_and_has_no_group_to_remove():
    spec = VariantSpec.parse("itemknn", REGISTRY)

    assert (spec.name, list(spec.signals), spec.list_groups()) == ("itemknn", ["realtime"], {})


def test_buzz_groups_each_remove_features_or_words():
    _, *groups = VariantSpec.parse("buzz", REGISTRY).list_groups().values()
    all_columns, word_count = compute_features("buzz", [])

    for group in groups:
        columns, remaining_word_count = compute_features("buzz", [group])
        assert columns < all_columns or remaining_word_count < word_count, group.label
    assert compute_features("buzz", groups)[1] == 0


def test_remove_feature_groups_zeroes_columns_of_matrix_snapshot():
    all_columns, _ = compute_features("boew", [])

    columns, _ = compute_features("boew", [FeatureGroup("boew", "first", (0, 1))])

    assert all_columns - columns == {3, 4}
    with pytest.raises(SignalError, match=r"boew.last has the columns \[99\]"):
        compute_features("boew", [FeatureGroup("boew", "last", (99,))])
