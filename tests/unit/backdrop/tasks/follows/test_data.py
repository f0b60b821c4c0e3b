import shutil

import numpy as np
import pytest

from backdrop.protocols.callbacks import CallbackList
from backdrop.protocols.task_definition import DataRequest
from backdrop.tasks.registry import open_task_data
from tests.support import reference_hybrid
from tests.support.follow_factories import fit_model, mine_itemsets


def test_collect_warnings_reports_unparsed_gender(microblog_dataset, tmp_path):
    directory = shutil.copytree(microblog_dataset, tmp_path / "data")
    profiles = reference_hybrid.read_rows(microblog_dataset, "user_profile")
    (directory / "user_profile.txt").write_text(
        "".join(f"{row[0]},{row[1]},f,9,0\n" for row in profiles)
    )
    _, task_data = open_task_data(DataRequest(None, [], directory, CallbackList()))
    dataset = task_data.load_dataset()[0]
    assert task_data.collect_warnings(dataset, mine_itemsets(dataset.graph.keywords, 0.01)) == [
        "100% of the training log's users have no gender of 1 or 2."
    ]


@pytest.mark.parametrize("options", [[], ["--dry-run"]])
def test_sweep_rejects_insufficient_training_data(
    expect_input_error, microblog_dataset, tmp_path, options
):
    directory = shutil.copytree(microblog_dataset, tmp_path / "data")
    row_by_user = {
        row[0]: row for row in reference_hybrid.read_rows(microblog_dataset, "rec_log_train")
    }
    (directory / "rec_log_train.txt").write_text(
        "".join(",".join(row) + "\n" for row in row_by_user.values())
    )
    stderr = expect_input_error("sweep", "--data", directory, "--out", tmp_path / "run", *options)
    assert "hybrid+learned has too little to learn from" in stderr


def test_dataset_without_actions_warns_and_fits_every_variant(microblog_dataset, tmp_path):
    directory = shutil.copytree(microblog_dataset, tmp_path / "data")
    (directory / "user_action.txt").write_text("")
    _, task_data = open_task_data(DataRequest(None, [], directory, CallbackList()))
    dataset = task_data.load_dataset()[0]
    itemsets = mine_itemsets(dataset.graph.keywords, 0.01)
    (warning,) = task_data.collect_warnings(dataset, itemsets)
    assert "every user counts as fake" in warning
    for variant in task_data.list_variants():
        assert np.isfinite(
            fit_model(dataset, itemsets, variant.name).score_impressions(dataset.test)
        ).all()
