"""The commands in a run's advice. test_advice_commands.py runs them."""

import shlex
from dataclasses import replace

import pytest

from backdrop.report.advice import format_repeat_command, list_serving_advice, list_warnings
from backdrop.runs.result_schema import Retraining, Selection
from recsys.evaluation.intervals import Estimate
from tests.support.result_factories import make_results, make_variant

LOCATION = "my runs/it's"
SHOP = make_variant("shop", 0.5)


def list_arguments(advice_list):
    return [shlex.split(advice.command)[1:] for advice in advice_list if advice.command]


@pytest.mark.parametrize(("score", "options"), [(1.0, ["--variant", "recent"]), (0.0, [])])
def test_list_serving_advice_starts_with_validation_leader(score, options):
    results = make_results(SHOP, make_variant("recent", 0.1, kind="baseline", validation=score))

    first, *_ = list_arguments(list_serving_advice(results, LOCATION))

    assert first == ["serve", LOCATION, *options]


def test_list_serving_advice_offers_fused_model_that_is_not_served():
    results = make_results(SHOP, make_variant("shop+buzz", 0.4, control="shop"))

    assert list_arguments(list_serving_advice(results, LOCATION)) == [
        ["serve", LOCATION],
        ["serve", LOCATION, "--variant", "shop+buzz"],
    ]


@pytest.mark.parametrize(
    ("lead", "expected"),
    [
        (Estimate(0.1, -0.1, 0.3), "is within noise: +0.1000 (95% interval -0.1000 to +0.3000)"),
        (Estimate(0.1), "has no interval, which needs 4 validation days"),
    ],
)
def test_list_serving_advice_explains_why_validation_leader_is_not_served(lead, expected):
    results = make_results(
        make_variant("shop+buzz", 0.5, control="shop"),
        make_variant("shop", 0.6),
        selection=Selection("shop+buzz", {"shop": lead}),
    )

    assert expected in list_serving_advice(results, LOCATION)[0].text


def test_list_serving_advice_names_plugins_only_for_variant_that_uses_them():
    results = make_results(
        make_variant("shop+mine", 0.5),
        make_variant("shop", 0.4, validation=0.6),
        settings={"plugins": ["/my code/mine.py"]},
        data={"plugin mine": "0"},
    )

    assert list_arguments(list_serving_advice(results, LOCATION)) == [
        ["serve", LOCATION, "--variant", "shop"],
        ["serve", LOCATION, "--plugin", "/my code/mine.py"],
    ]


@pytest.mark.parametrize(
    ("epoch", "curve", "is_advised"),
    [(1, [0.2, 0.1], False), (2, [0.1, 0.2], True), (1, [0.1], False)],
)
def test_list_warnings_advises_more_epochs_if_last_epoch_is_best(epoch, curve, is_advised):
    shop = replace(SHOP, retrainings=[Retraining(1, epoch, {}, curve)])
    expected = ["extend", LOCATION, "train.epochs=4", "--out", f"{LOCATION}-epochs-4"]

    warnings = list_warnings(make_results(shop, settings={"train.epochs": 2}), LOCATION)

    assert list_arguments(warnings) == ([expected] if is_advised else [])


@pytest.mark.parametrize(
    ("variants", "is_advised"),
    [
        ([make_variant("shop~shop.x", 0.6, kind="ablation", validation=0.4)], True),
        ([make_variant("shop~shop.x", 0.4, kind="ablation", validation=0.6, p=0.5)], True),
        ([make_variant("shop~shop.x", 0.6, kind="ablation", validation=0.4, p=0.5)], False),
        ([make_variant("shop~shop.x", 0.6, kind=kind) for kind in ("ablation", "model")], False),
    ],
    ids=["significant", "validation leader", "insignificant on test data", "already a variant"],
)
def test_list_warnings_advises_ablation_that_improves_model(variants, is_advised):
    expected = [["extend", LOCATION, "variants=[shop~shop.x]"]] if is_advised else []

    assert list_arguments(list_warnings(make_results(SHOP, *variants), LOCATION)) == expected


@pytest.mark.parametrize(("choices", "is_advised"), [([1, 2, 3, 4], False), ([*range(9)], True)])
def test_list_warnings_advises_more_trials_unless_search_is_exhausted(choices, is_advised):
    results = make_results(
        replace(SHOP, params={"a.b": 1}),
        search={"a.b": choices},
        cautions=["shop: 2 of 4 trials failed: diverged."],
    )
    expected = [["extend", LOCATION, "trials=6"]] if is_advised else []

    assert list_arguments(list_warnings(results, LOCATION)) == expected


def test_list_warnings_omits_seeds_for_deterministic_models():
    assert list_warnings(make_results(SHOP, seeds=1, settings={"seeds": 3}), LOCATION) == []


def test_format_repeat_command_names_new_directory():
    command = format_repeat_command(make_results(SHOP), LOCATION)

    assert shlex.split(command) == ["backdrop", "sweep", "quick", "--out", f"{LOCATION}-repeat"]
