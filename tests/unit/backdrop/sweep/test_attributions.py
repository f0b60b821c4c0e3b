import pyarrow as pa
import pytest

from backdrop.protocols.task import ATTRIBUTION_SCHEMA
from backdrop.sweep.attributions import select_top_attributions


def make_effect_table(effects_by_word_and_time):
    rows = [
        {"word": word, "as_of": as_of, "item_id": f"i{index}", "title": "", "effect": effect}
        for (word, as_of), effects in effects_by_word_and_time.items()
        for index, effect in enumerate(effects)
    ]
    return pa.Table.from_pylist(rows, ATTRIBUTION_SCHEMA)


def test_select_top_attributions_uses_time_with_largest_effect_norm():
    table = make_effect_table({("storm", "monday"): [0.32], ("storm", "tuesday"): [0.3, 0.2]})

    (attribution,) = select_top_attributions(table)

    assert attribution.as_of == "tuesday"


def test_select_top_attributions_orders_words_by_effect_norm():
    table = make_effect_table({("outlier", "monday"): [0.35], ("storm", "monday"): [0.3, 0.2]})

    assert [item.word for item in select_top_attributions(table)] == ["storm", "outlier"]


@pytest.mark.parametrize(
    ("effects", "expected_item_ids"),
    [
        pytest.param([0.1, 0.3, 0.2, 0.15], ["i1", "i2", "i3"], id="top three by effect"),
        pytest.param([0.35, 0.01], ["i0"], id="below MIN_EFFECT_RATIO"),
    ],
)
def test_select_top_attributions_filters_items(effects, expected_item_ids):
    (attribution,) = select_top_attributions(make_effect_table({("storm", "monday"): effects}))

    assert [item.item_id for item in attribution.items] == expected_item_ids


def test_select_top_attributions_applies_threshold_to_each_item_and_time():
    table = make_effect_table(
        {
            ("storm", "monday"): [0.3, 0.3],
            ("rain", "monday"): [0.25],
            ("noise", "monday"): [0.05],
            ("sun", "tuesday"): [0.4],
        }
    )

    attributions = select_top_attributions(table, effect_threshold=0.5)

    item_ids = {entry.word: [item.item_id for item in entry.items] for entry in attributions}
    assert item_ids == {"storm": ["i0"], "rain": ["i0"]}
