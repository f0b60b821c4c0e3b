"""Tests of `FollowModel`, and of the features and attributions that are computed from it."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

from recsys.data.social_graph import Impressions
from recsys.evaluation.precision import compute_average_precision
from recsys.models.hybrid import model as model_module
from recsys.models.hybrid.attribution import compute_class_attributions
from recsys.models.hybrid.graph_features import GraphFeatures
from recsys.models.hybrid.mining import PADDING
from recsys.models.hybrid.rates import (
    AcceptRateFeatures,
    LiftSettings,
    RateSettings,
    compute_accept_rates,
)
from recsys.models.hybrid.variants import SECTIONS, VARIANT_SPECS
from tests.support import reference_hybrid
from tests.support.follow_factories import fit_model, itemsets_to_dict, load_dataset, mine_itemsets

NONDEFAULT_SETTINGS = {
    "classes.support": 0.004,
    "classes.confidence": 0.2,
    "users.min_action": 2,
    "users.min_activeness": 60,
    "category.depth": 2,
    "hot.overall": 0.6,
    "hot.scale": 9.0,
    "omega.at": 0.9,
    "omega.retweet": 0.0,
    "omega.comment": 0.1,
    "fond.sharpness": 4.0,
    "alpha.active": 0.8,
    "alpha.inactive": 0.5,
    "lift.smoothing": 20.0,
    "lift.own": 3.0,
    "lift.bands": 2,
    "learn.penalty": 30.0,
    "rate.smoothing": 3.0,
}


@pytest.fixture(scope="module")
def dataset(microblog_dataset):
    return load_dataset(microblog_dataset)[0]


@pytest.fixture(scope="module")
def itemsets(dataset):
    return mine_itemsets(dataset.graph.keywords, 0.001)


@pytest.fixture(scope="module")
def microblog(microblog_dataset):
    return reference_hybrid.Microblog(microblog_dataset)


def list_id_pairs(graph, impressions):
    user_ids = graph.ids[impressions.user].tolist()
    return list(zip(user_ids, graph.item_ids[impressions.item].tolist(), strict=True))


def build_pairs(dataset, itemsets, users, items):
    return fit_model(dataset, itemsets, "random").build_pair_features(users, items)


@pytest.mark.parametrize(
    ("variant", "settings", "reference_overrides"),
    [
        ("hybrid", {}, {}),
        ("hybrid", NONDEFAULT_SETTINGS, {}),
        ("hybrid-potential", {}, {"omega.at": 0, "omega.retweet": 0, "omega.comment": 0}),
        ("hybrid-classes", {}, {"classes.confidence": 2}),
        ("hybrid-taxonomy", {}, {"users.min_action": 0, "users.min_activeness": -1}),
        ("hybrid-similarity", {}, {"alpha.active": 1, "alpha.inactive": 1}),
        ("hybrid-popularity", {}, {"alpha.active": 0, "alpha.inactive": 0, "hot.scale": 1e99}),
    ],
)
def test_score_impressions_matches_reference_grades(
    microblog, dataset, itemsets, monkeypatch, variant, settings, reference_overrides
):
    monkeypatch.setattr(model_module, "MAX_BLOCK_USERS", 100)
    model = fit_model(dataset, itemsets, variant, settings)
    compute_grade = reference_hybrid.make_grader(
        microblog,
        itemsets_to_dict(itemsets, dataset.graph.keyword_ids),
        model.settings.to_flat_dict() | reference_overrides,
    )
    expected = [compute_grade(*pair) for pair in list_id_pairs(dataset.graph, dataset.test)]

    np.testing.assert_allclose(
        model.score_impressions(dataset.test), expected, rtol=1e-6, atol=1e-300
    )


def test_followers_baseline_scores_follower_count(microblog, dataset, itemsets):
    expected = [microblog.followers[item] for _, item in list_id_pairs(dataset.graph, dataset.test)]

    actual = fit_model(dataset, itemsets, "followers").score_impressions(dataset.test)

    assert actual.tolist() == expected


@pytest.mark.parametrize("variant", VARIANT_SPECS)
def test_variant_reads_exactly_its_setting_keys(dataset, itemsets, variant):
    def score_validation(settings):
        return fit_model(dataset, itemsets, variant, settings).score_impressions(dataset.validation)

    all_keys = {key for section in SECTIONS for key in section.get_field_names_by_key()}
    assert NONDEFAULT_SETTINGS.keys() == all_keys
    default_scores = score_validation({})

    effective_keys = {
        key
        for key, value in NONDEFAULT_SETTINGS.items()
        if (score_validation({key: value}) != default_scores).any()
    }

    assert effective_keys == set(VARIANT_SPECS[variant].setting_keys)


@pytest.mark.parametrize("variant", VARIANT_SPECS)
def test_variant_scores_unknown_user_without_keyword_classes(dataset, variant):
    model = fit_model(dataset, mine_itemsets(dataset.graph.keywords, min_support=1), variant)
    pairs = model.build_pair_features(np.full(3, dataset.graph.unknown_user_index), np.arange(3))

    assert np.isfinite(model.score(pairs)).all()
    assert compute_class_attributions(model, pairs) == [{}, {}, {}]


def test_fit_beats_baselines_on_synthetic_data(dataset, itemsets):
    def compute_validation_map(variant):
        scores = fit_model(dataset, itemsets, variant).score_impressions(dataset.validation)
        return compute_average_precision(dataset.validation, scores).mean()

    assert (
        compute_validation_map("random")
        < compute_validation_map("accept-rate")
        < compute_validation_map("hybrid+learned")
    )


def test_fit_does_not_leak_labels_into_accept_rates(dataset, itemsets):
    """With random labels, only leakage could give an accept rate a large weight."""
    random_labels = np.random.default_rng(0).random(len(dataset.log)) < 0.3
    dataset = replace(dataset, log=replace(dataset.log, accepted=random_labels))

    weights = fit_model(dataset, itemsets, "learned").weights

    assert abs(weights["own accept rate in the category at depth 4"]) < 0.5


def test_compute_accept_rates_smooths_toward_overall_rate():
    log = Impressions(np.arange(4), np.array([0, 0, 0, 1]), np.array([True, False, False, False]))

    assert compute_accept_rates(log, 3, RateSettings(4)) == pytest.approx([2 / 7, 1 / 5, 1 / 4])


def test_accept_rate_features_match_reference(dataset, itemsets):
    graph = dataset.graph
    train = dataset.train
    impressions = dataset.validation
    band = graph.birth_year > np.median(graph.birth_year[:-1])
    gender = graph.gender
    parent, leaf = graph.categories[[1, 3]]
    groupings = {
        "accept rate by gender": (lambda user, item: (item, gender[user]), 7),
        "accept rate by age": (lambda user, item: (item, band[user]), 7),
        "category's accept rate by age and gender": (
            lambda user, item: (leaf[item], band[user], gender[user]),
            7,
        ),
        "own accept rate in the category at depth 2": (lambda user, item: (user, parent[item]), 2),
        "own accept rate in the category at depth 4": (lambda user, item: (user, leaf[item]), 2),
    }
    log = list(zip(train.user.tolist(), train.item.tolist(), train.accepted.tolist(), strict=True))
    item_lifts, group_lifts = reference_hybrid.compute_lifts(log, groupings.values(), 7, 2)
    pairs = build_pairs(dataset, itemsets, impressions.user, impressions.item)

    features = AcceptRateFeatures(graph, train, LiftSettings(7, 2, bands=2)).compute_features(pairs)

    expected = [item_lifts[item] for item in impressions.item]
    assert np.exp(features["accept rate"]) == pytest.approx(expected)
    for (name, (get_key, _)), lifts in zip(groupings.items(), group_lifts, strict=True):
        expected = [lifts[key] for key in map(get_key, impressions.user, impressions.item)]
        assert np.exp(features[name]) == pytest.approx(expected), name


def test_graph_features_match_dataset_files(microblog, dataset, itemsets):
    id_pairs = list_id_pairs(dataset.graph, dataset.test)
    expected_actions = [any(microblog.actions[user].get(item, ())) for user, item in id_pairs]
    expected_followers = [microblog.followers[item] for _, item in id_pairs]
    pairs = build_pairs(dataset, itemsets, dataset.test.user, dataset.test.item)

    features = GraphFeatures(dataset.graph).compute_features(pairs)

    assert any(expected_actions)
    assert features["has acted on it"].tolist() == expected_actions
    assert np.expm1(features["followers"]) == pytest.approx(expected_followers)


def test_graph_features_two_hop_count_does_not_overflow_int8(dataset, itemsets):
    """User 99 follows 300 users, all of whom follow item 3."""
    graph = dataset.graph
    followees = np.arange(100, 400)
    sources = np.concatenate([np.full(300, 99), followees])
    targets = np.concatenate([followees, np.full(300, graph.items[3])])
    follows = sparse.csr_array((np.ones(600, np.int8), (sources, targets)), graph.follows.shape)
    pairs = build_pairs(dataset, itemsets, np.array([98, 99, 99]), np.array([3, 2, 3]))

    features = GraphFeatures(replace(graph, follows=follows)).compute_features(pairs)

    assert np.expm1(features["followees who follow it"]) == pytest.approx([0, 0, 300])


@pytest.mark.parametrize("variant", ["hybrid", "hybrid+learned"])
def test_compute_class_attributions_matches_rescoring_without_class(dataset, itemsets, variant):
    model = fit_model(dataset, itemsets, variant, NONDEFAULT_SETTINGS)
    interest_model = model.grading_model.interests
    user = np.diff(dataset.graph.keywords.indptr).argmax()
    user_interests = interest_model.compute_user_interests(np.array([user])).toarray()
    class_names = [
        "+".join(map(str, dataset.graph.keyword_ids[keywords[keywords != PADDING]]))
        for keywords in interest_model.keyword_classes
    ]
    pairs = model.build_pair_features(np.full(30, user), np.arange(30))

    def compute_effect(pair, class_index):
        masked_interests = user_interests.copy()
        masked_interests[0, class_index] = 0
        fondness, similarity = model.grading_model.match_items(
            sparse.csr_array(masked_interests), np.array([0]), pair.item
        )
        masked_pair = replace(pair, fondness=fondness, similarity=similarity)
        return (model.score(pair) - model.score(masked_pair))[0]

    attributions = compute_class_attributions(model, pairs)

    assert max(map(len, attributions)) == 5
    for item, actual in enumerate(attributions):
        item_interests = interest_model.item_interests[item].toarray()
        expected = {
            class_names[class_index]: compute_effect(pairs[np.array([item])], class_index)
            for class_index in np.flatnonzero(user_interests[0] * item_interests)
        }
        assert actual == pytest.approx({name: expected[name] for name in actual})
        assert list(actual.values()) == pytest.approx(sorted(expected.values(), reverse=True)[:5])
