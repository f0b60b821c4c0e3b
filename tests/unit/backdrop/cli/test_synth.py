import pytest

from recsys.data.times import HOUR
from recsys.io.dataset import open_dataset
from recsys.io.loading import load_shop
from tests.support.cli_runner import invoke_command


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ("posts=30000000 days=4", "posts=30000000 in days=4"),
        ("purchases=10000000 items=1000000", "purchases=10000000 of items=1000000 in days=56"),
        ("task=follows users=3000000 offers=100", "users=3000000 with offers=100"),
    ],
)
def test_synth_rejects_oversized_dataset_without_writing(
    expect_input_error, tmp_path, overrides, expected_message
):
    assert f"{expected_message} would exhaust memory" in expect_input_error(
        "synth", tmp_path / "new", *overrides.split()
    )
    assert not (tmp_path / "new").exists()


def test_synth_rejects_unknown_language_without_writing(expect_input_error, tmp_path):
    stderr = expect_input_error("synth", tmp_path / "new", "language=french")

    assert "unknown language 'french'" in stderr
    assert not (tmp_path / "new").exists()


def test_synth_writes_english_shop_with_same_purchases(tiny_dataset, tmp_path):
    invoke_command("synth", tmp_path, "scale=tiny", "language=en")

    dataset = open_dataset(tmp_path)
    shop, expected = (load_shop(open_dataset(path)).shop for path in (tmp_path, tiny_dataset))
    assert (dataset.language, dataset.timezone) == ("en", "America/New_York")
    assert all(path.read_bytes().isascii() for path in tmp_path.glob("*.csv"))
    assert shop.purchases.item.tolist() == expected.purchases.item.tolist()
    assert set(shop.purchases.time - expected.purchases.time) == {13 * HOUR}
