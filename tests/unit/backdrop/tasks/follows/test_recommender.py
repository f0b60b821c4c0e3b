import shutil

import numpy as np
import pytest

from backdrop.api import InputError, load_run
from tests.support import reference_hybrid
from tests.support.cli_runner import invoke_command

USER_ID = "100001"  # also an item


def score_unknown_user(run, **attributes):
    recommendation = run.recommend("unknown", user=attributes)
    assert not recommendation.known_user
    return np.array([item.score for item in recommendation.items])


def test_recommend_excludes_user_and_followees(follow_run, microblog_dataset):
    follows = reference_hybrid.read_rows(microblog_dataset, "user_sns")
    followee_ids = {followee for follower, followee in follows if follower == USER_ID}
    item_ids = {row[0] for row in reference_hybrid.read_rows(microblog_dataset, "item")}

    recommended_ids = {item.item_id for item in follow_run.recommend(USER_ID, 10_000).items}
    assert recommended_ids
    assert recommended_ids <= item_ids - followee_ids - {USER_ID}

    followed_id = min(followee_ids & item_ids)
    other_id = min(recommended_ids)
    candidates = [followed_id, other_id, "absent"]
    recommendation = follow_run.recommend(USER_ID, candidates=candidates, exclude_bought=True)
    assert [item.item_id for item in recommendation.items] == [other_id]
    assert recommendation.unranked == {followed_id: "followed", "absent": "unknown item"}

    recommendation = follow_run.recommend(
        USER_ID, candidates=[followed_id], exclude_bought=True, explain=True
    )
    assert recommendation.items == []


def test_recommend_scores_unknown_user_by_query_attributes(follow_run):
    default_scores = score_unknown_user(follow_run)

    assert (
        score_unknown_user(follow_run, gender=1) != score_unknown_user(follow_run, gender=2)
    ).any()
    assert (score_unknown_user(follow_run, birth_year=None) == default_scores).all()


@pytest.mark.parametrize(
    ("attributes", "expected_message"),
    [({"age": 3}, "birth_year, gender"), ({"gender": "f"}, "from 1 to 2")],
)
def test_recommend_rejects_invalid_attribute(follow_run, attributes, expected_message):
    with pytest.raises(InputError, match=expected_message):
        score_unknown_user(follow_run, **attributes)


def test_recommend_command_prints_categories_and_reasons(follow_run):
    stdout = invoke_command("recommend", follow_run.folder, "--user", USER_ID, "--explain").stdout

    assert "category 1." in stdout
    assert "because" in stdout


def test_recommend_rejects_corrupt_bundle(follow_run, tmp_path):
    run_directory = shutil.copytree(follow_run.folder, tmp_path / "run")
    (run_directory / "models" / "hybrid" / "log.arrow").write_bytes(b"")

    with pytest.raises(InputError, match=r"log\.arrow has changed"):
        load_run(run_directory).recommend("1", variant="hybrid")
