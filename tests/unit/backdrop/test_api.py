from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pydantic import ValidationError

from backdrop.api import InputError, load_run
from backdrop.protocols.recommendation import normalize_attributes, normalize_id
from backdrop.serve.messages import RecommendRequest


@pytest.fixture(scope="module")
def run(completed_sweep):
    return load_run(completed_sweep.directory)


def test_results_are_indexed_by_variant_name(run):
    assert list(run.results)[:2] == ["base", "boew"]
    assert "base" in run.results
    assert run.results["iegcn+boew"].name == "boew+iegcn"
    with pytest.raises(InputError, match="did you mean 'base'"):
        run.results["bse"]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"k": 0}, "at least 1"),
        ({"k": 2.5}, "whole number"),
        ({"candidates": "i000001"}, "a list of ids"),
        ({"candidates": pd.DataFrame({"item_id": [1]})}, "or one column, not DataFrame"),
        ({"candidates": np.int64(1)}, "a list of ids"),
        ({"candidates": pd.Series([1, None], dtype="Int64")}, "a candidate must be text"),
        ({"user": ["age"]}, "user must map attribute names"),
        ({"at": np.datetime64("NaT", "s")}, "'NaT'"),
        ({"at": "noon"}, "'noon'"),
        ({"variant": "boew+iegc"}, r"did you mean 'boew\+iegcn'"),
    ],
)
def test_recommend_rejects_invalid_argument(run, options, expected_message):
    with pytest.raises(InputError, match=expected_message):
        run.recommend("u000007", **options)


@pytest.mark.parametrize("invalid_id", [None, "", " ", True, 7.0, ["u000007"]])
def test_recommend_rejects_same_ids_as_endpoint(run, invalid_id):
    with pytest.raises(ValidationError):
        RecommendRequest(user_id=invalid_id)
    with pytest.raises(InputError, match="the user's id must be text"):
        run.recommend(invalid_id)
    with pytest.raises(InputError, match="a candidate must be text"):
        run.recommend("u000007", candidates=[invalid_id])


@pytest.mark.parametrize(
    "value", [np.int32(42), np.float64(42), np.str_("42"), np.bytes_(b"42"), pa.scalar(42)]
)
def test_normalize_id_accepts_numpy_and_arrow_scalars(value):
    assert normalize_id(value, "the id") == "42"


@pytest.mark.parametrize(
    "value", [np.float64(0.5), np.float64("nan"), np.float32(2**24), np.bool_(True), pd.NA]
)
def test_normalize_id_rejects_inexact_or_missing_scalar(value):
    with pytest.raises(InputError, match="the id must be text"):
        normalize_id(value, "the id")


def test_normalize_attributes_reads_pandas_row():
    row = pd.Series({"age": np.float64(34), "gender": np.nan, "city": pd.NA, "height": 1.5})

    assert repr(normalize_attributes(row)) == repr(
        {"age": 34, "gender": None, "city": None, "height": 1.5}
    )


@pytest.mark.parametrize("make_array", [np.array, pd.Series, pl.Series, pa.array])
@pytest.mark.parametrize(
    "at",
    [np.datetime64("2017-06-25T16", "ns"), pd.Timestamp("2017-06-25 07:00:00.000000001", tz="UTC")],
)
def test_recommend_gives_same_response_for_numpy_arguments(run, make_array, at):
    options = {"at": "2017-06-25 16:00", "variant": "recent"}
    item_ids = [item.item_id for item in run.recommend("u000007", 4, **options).items]

    response = run.recommend(
        np.str_("u000007"), np.uint8(3), candidates=make_array(item_ids), **options | {"at": at}
    )

    assert response == run.recommend("u000007", 3, candidates=item_ids, **options)


def test_recommendation_to_dataframe_has_row_for_each_item(run):
    recommendation = run.recommend("u000007", 3, variant="recent")

    frame = recommendation.to_dataframe()

    assert frame.to_dict("records") == [
        {"rank": rank, "item_id": item.item_id, "score": item.score}
        for rank, item in enumerate(recommendation.items, start=1)
    ]
    assert replace(recommendation, items=[]).to_dataframe().dtypes.equals(frame.dtypes)


def test_run_to_dataframe_flattens_results_in_validation_order(run):
    fused = run.results["boew"]

    frame = run.to_dataframe()

    assert set(frame.index) == set(run.results)
    assert frame["validation.ndcg@10"].is_monotonic_decreasing
    assert list(frame.index[frame["best"]]) == [run.results.best]
    row = frame.loc["boew"]
    assert row["verdict"] == fused.verdict
    assert row["test.ndcg@10"] == fused.test["ndcg@10"]
    assert row["test.ndcg@10.low"] == fused.intervals["ndcg@10"].low
    assert row["lift.ndcg@10.high"] == fused.lift["ndcg@10"].high
    assert row["params.train.lr"] == fused.params["train.lr"]
    assert np.isnan(frame.loc["recent", "lift.ndcg@10"])


def test_read_trials_and_predictions_agree_with_results(run):
    trials = run.read_trials()
    placebo_scores = run.read_predictions("boew.placebo")["metric:ndcg@10"]
    full_scores = run.read_predictions(full=True)["metric:ndcg@10"]

    assert (trials["variant"] == "boew").sum() == run.results["boew"].trials
    assert placebo_scores.mean() == pytest.approx(run.results["boew.placebo"].test["ndcg@10"])
    assert full_scores.mean() == pytest.approx(run.results[run.results.best].full["ndcg@10"].value)
    with pytest.raises(InputError, match="has no full ranking"):
        run.read_predictions("boew.placebo", full=True)


def test_run_display_escapes_text_and_shows_variant_without_validation(run):
    markup = "<script>alert(1)</script>"
    external = replace(run.results["recent"], name=markup, kind="external", validation={})
    variants = [external, *run.results.variants]
    results = replace(run.results, dataset=markup, cautions=[markup], variants=variants)
    changed_run = replace(run, folder=markup, results=results)
    best_score = f"{results[results.best].test['ndcg@10']:.4f}"

    html = changed_run._repr_html_()

    assert "<script" not in html
    assert html.count("&lt;script&gt;") >= 4
    assert best_score in html
    assert changed_run.to_dataframe().index[-1] == markup
    assert f"best {results.best!r}, test ndcg@10 {best_score}, synthetic data" in repr(run)
