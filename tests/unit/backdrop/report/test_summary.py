import pytest

from backdrop.report.advice import list_serving_advice
from backdrop.report.summary import format_findings, format_headline, format_served_model_findings
from backdrop.runs.result_schema import Selection
from backdrop.runs.run_directory import RunDirectory
from recsys.evaluation.sample_size import SampleSize
from tests.support.result_factories import OBJECTIVE, make_estimate, make_results, make_variant


def make_fused_variant(name, verdict="no evidence", validation=0.4, **fields):
    """Return a variant that reads sales if `name` has `shop`."""
    reads_sales = "shop" in name
    defaults = {
        "control": "shop" if reads_sales else "base",
        "reads_sales": reads_sales,
        "reason": "has a reason",
        "lift": {OBJECTIVE: make_estimate(0.002)},
        "over_placebo": {OBJECTIVE: make_estimate(0.003)},
    }
    return make_variant(name, 0.4, validation=validation, verdict=verdict, **defaults | fields)


@pytest.mark.parametrize(
    ("buzz_fields", "shop_buzz_fields", "expected"),
    [
        ({}, {"verdict": "helps"}, "The stream helps. It adds to the shop's own data."),
        (
            {"verdict": "helps"},
            {},
            "carries signal, but is not shown to add to the shop's own data.",
        ),
        ({}, {"beats_placebo": True}, "but is not shown to add to the shop's own data."),
        ({"verdict": "helps"}, None, "signal, but was not tested against the shop's own data."),
        ({"beats_placebo": True}, None, "The stream carries signal, but is not shown to help."),
        ({"verdict": "helps", "reads_sales": None}, None, "The stream helps."),
        ({}, {"verdict": "hurts"}, "There is no evidence that the stream helps."),
        ({"verdict": "hurts"}, {"verdict": "hurts"}, "The stream hurts."),
    ],
)
def test_headline_follows_verdicts(buzz_fields, shop_buzz_fields, expected):
    variants = [make_fused_variant("buzz", **buzz_fields)]
    if shop_buzz_fields is not None:
        variants.append(make_fused_variant("shop+buzz", **shop_buzz_fields))

    assert format_headline(make_results(*variants)).endswith(expected)


@pytest.mark.parametrize(
    ("options", "fields", "expected"),
    [
        ({"seeds": 1}, {}, "3 seeds, not 1."),
        ({"days": 5}, {}, "7 test days, not 5."),
        ({}, {"over_placebo": {}}, "without a placebo."),
    ],
)
def test_headline_says_that_nothing_was_tested(options, fields, expected):
    headline = format_headline(make_results(make_fused_variant("buzz", **fields), **options))

    assert headline.startswith("Nothing was tested")
    assert headline.endswith(expected)


@pytest.mark.parametrize(
    ("sample_size", "expected"),
    [
        (
            SampleSize(0.008, 0.8, 60, 4, "days"),
            "To detect a gain of 0.0080 in 80% of runs takes about 60 test days and 4 seeds: the "
            "main limit is the number of days.",
        ),
        (SampleSize(0.008, 0.8, 14, 3), "are enough to detect a gain of 0.0080"),
        (SampleSize(0.008, 0.8, limit="seeds"), "more than 365 test days and 100 seeds"),
    ],
)
def test_findings_bound_gain_of_primary_variant(sample_size, expected):
    results = make_results(
        make_fused_variant("shop+buzz", validation=0.5),
        make_fused_variant("buzz", max_gain=0.012, sample_size=sample_size),
        primary="buzz",
    )

    score, *_, bound, requirement = format_findings(results)

    assert score.startswith("The primary variant, buzz, scores")
    assert bound == "The data rules out a gain above +0.0120 over its control."
    assert expected in requirement


def test_findings_bound_gain_over_sales_if_only_variant_without_sales_helps():
    results = make_results(
        make_fused_variant("shop+buzz", max_gain=0.001), make_fused_variant("buzz", "helps")
    )

    _, lifts, _, *sales_findings = format_findings(results)

    assert "(base, with no sales features and no stream)" in lifts
    assert sales_findings == [
        "With sales features, shop+buzz has a reason.",
        "The data rules out a gain above +0.0010 over its control.",
    ]


def test_findings_describe_helping_variant_when_best_hurts():
    results = make_results(
        make_fused_variant("boew+iegcn", "hurts", validation=0.5),
        make_fused_variant("boew", "helps"),
    )
    assert format_findings(results)[0].startswith("The variant boew scores")
    offers = {advice.command: advice.text for advice in list_serving_advice(results, "run")}
    assert "boew+iegcn (verdict: hurts)" in offers["backdrop serve run"]
    assert "the stream does help" in offers["backdrop serve run --variant boew"]


@pytest.mark.parametrize(
    ("base_score", "base_p", "options", "expected"),
    [
        (0.4, 0.001, {}, "shop is the best model."),
        (0.4, 0.2, {}, "shop leads on validation data, but can't be distinguished from base."),
        (0.6, 0.001, {}, "shop leads on validation data, but on test data it loses to base."),
        (0.4, 0.001, {"seeds": 2}, "this run is too small to confirm it."),
        (0.4, 0.001, {"days": 6}, "this run is too small to confirm it."),
    ],
)
def test_headline_without_stream_states_certainty(base_score, base_p, options, expected):
    base = make_variant("base", base_score, validation=0.1, p=base_p)
    results = make_results(make_variant("shop", 0.5), base, **options)

    assert format_headline(results).endswith(expected)


def test_headline_without_stream_corrects_for_number_of_models():
    others = [make_variant(name, 0.4, p=0.03) for name in ("base", "other")]

    assert format_headline(make_results(make_variant("shop", 0.5), others[0])).endswith("model.")
    assert format_headline(make_results(make_variant("shop", 0.5), *others)).endswith("and other.")


def test_findings_without_stream_select_comparisons_on_validation_data():
    results = make_results(
        make_variant("shop", 0.5),
        make_variant("base", 0.40, validation=0.45, p=0.5),
        make_variant("other", 0.45, validation=0.40),
        make_variant("recent", 0.2, kind="baseline", validation=0.3),
        make_variant("popular", 0.3, kind="baseline", validation=0.2),
    )

    assert format_findings(results) == [
        "shop scores 0.5000 NDCG@10 on test data.",
        "That is +0.1000 (95% interval +0.0900 to +0.1100) over base, the runner-up.",
        "It can't be distinguished from base.",
        "It scores significantly above other, popular and recent.",
    ]


def test_findings_without_stream_name_missing_seeds_and_days():
    results = make_results(make_variant("shop", 0.5), make_variant("base", 0.4), seeds=1, days=3)

    assert format_findings(results)[2:] == [
        "A conclusion needs at least 3 seeds, not 1, and 7 test days, not 3."
    ]


@pytest.mark.parametrize("repeat_count", [0, 200])
def test_served_model_findings_give_lead_over_best_baseline_on_validation(repeat_count):
    slice_differences = {"first-time": make_estimate(0.05)}
    results = make_results(
        make_variant("shop", 0.5),
        make_variant(
            "recent", 0.2, kind="baseline", validation=0.3, slices_over_best=slice_differences
        ),
        make_variant("popular", 0.3, kind="baseline", validation=0.2),
        slice_cases={"repeat": repeat_count, "first-time": 500 - repeat_count},
    )
    expected = [
        "The served model, shop, has a lead of +0.3000 (95% interval +0.2900 to +0.3100) in test "
        "NDCG@10 over recent, the best baseline on validation data.",
        "On first-time purchases, 300 of the 500 tested, the lead is -0.0500 (95% interval "
        "-0.0600 to -0.0400).",
    ]

    assert format_served_model_findings(results) == (expected if repeat_count else expected[:1])


def test_served_model_findings_explain_why_baseline_is_served():
    results = make_results(
        make_variant("recent", 0.5, kind="baseline"),
        make_variant("base", 0.3),
        make_variant("buzz", 0.4, control="base"),
        selection=Selection("buzz", {"recent": make_estimate(0.2)}),
    )

    reason, lead = format_served_model_findings(results)

    assert "recent, uses no stream" in reason
    assert "buzz, beyond noise, by +0.2000 (95% interval +0.1900 to +0.2100)" in reason
    assert lead.startswith("It has a lead of +0.1000")
    assert "over buzz, the best trained model" in lead


def test_served_model_findings_are_empty_without_baseline():
    assert format_served_model_findings(make_results(make_variant("shop", 0.5))) == []


def test_results_list_used_terms_and_resolve_any_signal_order(
    completed_sweep,
):
    run = RunDirectory(completed_sweep.directory)
    assert {"base", "boew", "iegcn", "recent"} <= run.read_results().used_glossary.keys()
    assert "ibtm" not in run.read_results().used_glossary
    assert run.read_results().resolve_variant_name("iegcn+boew") == "boew+iegcn"
