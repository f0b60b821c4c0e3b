import shutil

import pytest

from backdrop.tasks.purchases.bundle import PurchaseBundle
from recsys.errors import InputError
from tests.support.training_factories import compute_metrics


def test_bundle_has_best_validation_epoch_of_best_seed(completed_sweep):
    models_directory = completed_sweep.directory / "models"
    results = completed_sweep.results
    variants = [variant for variant in results["variants"] if variant["kind"] != "placebo"]
    assert {path.name for path in models_directory.iterdir()} == {
        variant["name"] for variant in variants
    }
    for variant in variants:
        best = max(variant["retrainings"], key=lambda retraining: max(retraining["curve"]))
        assert variant["seed"] == best["seed"]
        assert best["validation"]["ndcg@10"] == max(best["curve"])
        bundle = PurchaseBundle.load(models_directory / variant["name"])
        actual = compute_metrics(bundle.scorer, bundle.shop, "validation")
        assert actual == pytest.approx(best["validation"], abs=2e-3)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("model.json", '{"format": 99}', "upgrade Backdrop"),
        ("model.json", "{", "is damaged at line 1"),
        ("posts.parquet", "x", "posts.parquet has changed"),
        ("inputs.arrow", "x", "damaged"),
        ("weights.safetensors", "x", "damaged"),
    ],
)
def test_bundle_load_rejects_corrupt_or_newer_bundle(
    completed_sweep, tmp_path, name, content, expected_message
):
    directory = shutil.copytree(completed_sweep.directory / "models" / "base", tmp_path / "model")
    (directory / name).write_text(content)
    with pytest.raises(InputError, match=expected_message):
        PurchaseBundle.load(directory)
