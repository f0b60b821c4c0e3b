"""The results and trials of a real sweep, checked against its predictions and raw data."""

from statistics import fmean

import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

FUSED_MODELS = ["boew", "boew+iegcn"]
MODELS = ["base", *FUSED_MODELS]


@pytest.fixture(scope="module")
def variants(completed_sweep):
    """The entries of results.json, by name."""
    return {variant["name"]: variant for variant in completed_sweep.results["variants"]}


def read_predictions(sweep, name):
    return pq.read_table(sweep.directory / "predictions" / f"{name}.parquet")


def read_mean_ndcg(sweep, name):
    return read_predictions(sweep, name)["metric:ndcg@10"].to_numpy().mean()


def test_results_list_every_variant_with_its_trial_count_and_metrics(variants):
    assert {name: (variant["kind"], variant["trials"]) for name, variant in variants.items()} == {
        **dict.fromkeys(MODELS, ("model", 2)),
        "random": ("baseline", 1),
        "recent": ("baseline", 2),
        "similar": ("baseline", 1),
        "boew.placebo": ("placebo", 0),
        "boew+iegcn.placebo": ("placebo", 0),
    }
    for name, variant in variants.items():
        assert list(variant["test"]) == ["hr@3", "hr@5", "hr@10", "ndcg@5", "ndcg@10", "map@3"]
        assert ("verdict" in variant) == (name in FUSED_MODELS)


def test_results_select_best_model_on_validation_data(completed_sweep, variants):
    scores = {name: variant["validation"]["ndcg@10"] for name, variant in variants.items()}
    fused_name = max(FUSED_MODELS, key=scores.get)
    expected_leads = {
        name: scores[name] - scores[fused_name]
        for name in ("base", "random", "recent", "similar")
        if scores[name] > scores[fused_name]
    }

    selection = completed_sweep.results["selection"]

    leads = selection["leads"]
    assert selection["fused"] == fused_name
    assert expected_leads
    assert {name: lead["value"] for name, lead in leads.items()} == pytest.approx(
        expected_leads, abs=2e-3
    )
    leader_names = [name for name, lead in leads.items() if lead["low"] > 0]
    assert completed_sweep.results["best"] == max([fused_name, *leader_names], key=scores.get)
    assert min(scores[name] for name in MODELS) > scores["random"]


def test_results_have_params_of_each_variants_best_trial(completed_sweep, variants):
    trials = pq.read_table(completed_sweep.directory / "trials.parquet").to_pylist()

    for name, variant in variants.items():
        variant_name = name.removesuffix(".placebo")
        variant_trials = [trial for trial in trials if trial["variant"] == variant_name]
        best_trial = max(variant_trials, key=lambda trial: trial["validation"])
        assert variant["params"] == {
            key: value for key, value in best_trial.items() if "." in key and value is not None
        }
        assert best_trial["validation"] == max(best_trial["curve"])


@pytest.mark.parametrize("name", [*MODELS, "boew.placebo"])
def test_results_average_three_seeds_on_same_requests(completed_sweep, variants, name):
    columns = ["user_id", "timestamp", "item_id", "seed"]
    requests = read_predictions(completed_sweep, name).select(columns)

    assert requests == read_predictions(completed_sweep, "base").select(columns)
    assert requests["seed"].unique().to_pylist() == [1, 2, 3]
    assert len({tuple(retraining["curve"]) for retraining in variants[name]["retrainings"]}) == 3
    assert variants[name]["test"]["ndcg@10"] == pytest.approx(read_mean_ndcg(completed_sweep, name))


@pytest.mark.parametrize(("key", "reference"), [("lift", "base"), ("over_placebo", "boew.placebo")])
def test_results_have_lift_as_difference_of_means(completed_sweep, variants, key, reference):
    expected = read_mean_ndcg(completed_sweep, "boew") - read_mean_ndcg(completed_sweep, reference)

    lift = variants["boew"][key]["ndcg@10"]

    assert lift["value"] == pytest.approx(expected)
    assert lift["low"] < lift["value"] < lift["high"]


@pytest.mark.parametrize(
    ("slice_name", "column"), [("cold items", "item_id"), ("new users", "user_id")]
)
def test_results_have_slices_that_match_raw_files(
    completed_sweep, variants, tiny_dataset, slice_name, column
):
    predictions = read_predictions(completed_sweep, "recent").to_pylist()
    test_start = min(row["timestamp"] for row in predictions)
    purchases = csv.read_csv(tiny_dataset / "interactions.csv").to_pylist()
    known_ids = {row[column] for row in purchases if row["timestamp"] < test_start}
    scores = [row["metric:ndcg@10"] for row in predictions if row[column] not in known_ids]

    assert completed_sweep.results["slice_cases"][slice_name] == len(scores) > 0
    assert variants["recent"]["slices"][slice_name]["value"] == pytest.approx(fmean(scores))
