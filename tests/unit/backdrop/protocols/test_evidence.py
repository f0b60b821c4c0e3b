import pytest

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.recommendation import Item, Reason, Recommendation
from backdrop.runs.result_schema import EnsembleMember, EnsembleSummary
from tests.support.result_factories import make_results, make_variant


def make_recommendation(*items):
    return Recommendation(list(items), "buzz", "id", "at", "as_of", "snapshot", True, True)


@pytest.mark.parametrize(
    ("effects", "threshold", "expected"),
    [
        pytest.param([0.9], 1.0, [], id="matched by the placebo"),
        pytest.param([0.5, 0.4, 0.3], 1.0, [0.5, 0.4, 0.3], id="words share the credit"),
        pytest.param([1.5, 0.1], 1.0, [1.5], id="small word beside a large one"),
        pytest.param([0.008], None, [0.008], id="no placebo"),
    ],
)
def test_apply_to_drops_reasons_that_placebo_matches(effects, threshold, expected):
    item = Item("i1", 2.0, [Reason("word", effect) for effect in effects])

    response = ModelEvidence("helps", threshold).apply_to(make_recommendation(item))

    assert [reason.effect for reason in response.items[0].because] == expected
    assert (response.verdict, response.effect_threshold) == ("helps", threshold)


def test_apply_to_adds_only_verdict_without_explain():
    response = ModelEvidence("hurts", 1.0).apply_to(make_recommendation(Item("i1", 2.0)))

    assert response.items == [Item("i1", 2.0)]
    assert (response.verdict, response.effect_threshold) == ("hurts", None)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        pytest.param(None, ModelEvidence("helps", 0.3), id="ensemble"),
        ("mlp:buzz", ModelEvidence("no evidence", 0.2)),
        ("base", ModelEvidence()),
    ],
)
def test_from_results_reads_verdict_and_threshold(variant, expected):
    members = [EnsembleMember("buzz", 1, 0.4), EnsembleMember("mlp:buzz", 1, 0.6)]
    results = make_results(
        make_variant("ensemble", 0.5, ensemble=EnsembleSummary(members, 1), effect_threshold=0.3),
        make_variant("buzz", 0.4, verdict="helps", effect_threshold=0.1),
        make_variant("mlp:buzz", 0.4, verdict="no evidence", effect_threshold=0.2),
        make_variant("base", 0.3),
    )

    assert ModelEvidence.from_results(results, variant) == expected
