import pyarrow.csv as csv
import pytest

from backdrop.api import InputError
from backdrop.protocols.recommendation import Query
from recsys.data.times import HOUR
from recsys.io.timestamps import parse_time
from tests.support.finished_runs import load_run_with_default

REQUEST_TIME = "2017-06-25T16:00:00+09:00"


@pytest.fixture(scope="module")
def run(completed_sweep):
    return load_run_with_default(completed_sweep.directory, "boew+iegcn")


def get_scores(recommendation):
    return {item.item_id: item.score for item in recommendation.items}


def test_recommend_scores_unknown_user_like_known_user_with_same_attributes(run, tiny_dataset):
    model = run.model()
    attributes = next(
        user
        for user in csv.read_csv(tiny_dataset / "users.csv").to_pylist()
        if not model.list_purchased_items(user["user_id"], model.start_time) and all(user.values())
    )
    user_id = attributes.pop("user_id")
    at = str(model.start_time)
    expected = get_scores(run.recommend(user_id, 99, at=at))

    with_attributes = get_scores(run.recommend("unknown", 99, at=at, user=attributes))
    without_attributes = get_scores(run.recommend("unknown", 99, at=at))

    assert with_attributes == pytest.approx(expected, abs=1e-6)
    assert without_attributes != pytest.approx(expected, abs=1e-4)


def test_recommend_rejects_unknown_attribute(run):
    with pytest.raises(InputError, match="did you mean 'gender'"):
        run.recommend("unknown", user={"gendre": "f"})


def test_recommend_returns_only_items_on_sale_at_request_time(run, tiny_dataset):
    at = "2017-06-25 09:59:59+09:00"
    timestamp = parse_time(at, None, "at")
    expected_ids = {
        item["item_id"]
        for item in csv.read_csv(tiny_dataset / "items.csv").to_pylist()
        if item["available_from"].timestamp() <= timestamp < item["available_until"].timestamp()
    }

    recommendation = run.recommend("unknown", 999, at=at, variant="recent")

    assert recommendation.as_of == "2017-06-24T22:00:00+09:00"
    assert not recommendation.known_user
    assert get_scores(recommendation).keys() == expected_ids


def test_recommend_excludes_bought_and_unavailable_items_with_reasons(run):
    model = run.model()
    timestamp = parse_time(REQUEST_TIME, None, "at")
    available_ids = get_scores(run.recommend("unknown", 999, at=REQUEST_TIME)).keys()

    def list_bought_ids(user_id):
        return available_ids & model.list_purchased_items(user_id, timestamp)

    user_id = max(model.bundle.shop.user_ids, key=lambda user_id: len(list_bought_ids(user_id)))
    bought_ids = list_bought_ids(user_id)
    recommendation = run.recommend(user_id, 999, at=REQUEST_TIME, exclude_bought=True)
    assert get_scores(recommendation).keys() == available_ids - bought_ids

    bought_id = min(bought_ids)
    other_id = min(available_ids - bought_ids)
    candidates = [bought_id, other_id, other_id, "i000001", "?"]
    recommendation = run.recommend(
        user_id, at=REQUEST_TIME, candidates=candidates, exclude_bought=True
    )
    assert list(get_scores(recommendation)) == [other_id]
    assert recommendation.unranked == {
        bought_id: "bought",
        "i000001": "not on sale",
        "?": "unknown item",
    }


def test_recommend_gives_empty_reasons_for_model_without_stream(run):
    recommendation = run.recommend(42, 3, explain=True, variant="base")

    assert [item.because for item in recommendation.items] == [[], [], []]


def test_prepare_for_replicas_precomputes_item_encodings(run):
    recommender = run.model("boew+iegcn").prepare_for_replicas()
    recommender.warm_up()
    recommender.bundle.scorer.network.attention = None  # encoding an item would now fail

    recommendation = recommender.recommend(Query("u000007", 20), recommender.default_time + HOUR)

    assert len(recommendation.items) == 20
