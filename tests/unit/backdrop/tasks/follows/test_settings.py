import pytest

from backdrop.tasks.follows.settings import load_task_space, resolve_variants


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["paper"], "use the space hybrid"),
        (["variants=[hybrid-popular]"], "did you mean 'hybrid-popularity'"),
        (["train.epochs=3"], "unknown key 'train.epochs'"),
        (["search.mining.size=[1,2]"], "mining.size can't be searched"),
        (["alpha.active=2"], "between 0 and 1"),
    ],
)
def test_load_task_space_rejects_invalid_setting(
    expect_input_error, microblog_dataset, arguments, expected_message
):
    assert expected_message in expect_input_error("sweep", *arguments, "--data", microblog_dataset)


def test_resolve_variants_ignores_order_of_parts():
    space = load_task_space("hybrid", ["variants=[learned+hybrid,hybrid+learned]", "baselines=[]"])
    assert [variant.name for variant in resolve_variants(space.settings)] == ["hybrid+learned"]


@pytest.mark.parametrize("variants", ["hybrid", "[random,learned+hybrid]"])
def test_sweep_of_shop_rejects_follow_variant_with_hint(expect_input_error, variants):
    assert "use `sweep hybrid`" in expect_input_error("sweep", f"variants={variants}")
