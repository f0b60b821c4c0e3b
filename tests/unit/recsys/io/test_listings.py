import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recsys.data.times import DAY
from recsys.errors import DataError
from recsys.features.catalog import Catalog
from recsys.io.dataset import open_dataset
from recsys.io.listings import build_items, sort_listings
from recsys.io.loading import extract_item_attributes, load_shop
from recsys.io.timestamps import parse_time
from recsys.testing.factories import WORD_LIST_TYPE
from tests.support.factories import write_files

SPLIT = "split: {validation_from: 2017-06-10, test_from: 2017-06-20}"
HEADER = "item_id,text,price,available_from,available_until\n"
PURCHASES = (
    "user_id,item_id,timestamp\n"
    "u,a,2017-06-02 12:00\nu,a,2017-06-07 12:00\nu,a,2017-06-12 12:00\nu,a,2017-06-22 12:00\n"
)
WINDOWS = st.tuples(st.sampled_from("abc"), st.integers(0, 20), st.integers(1, 8))


def load_listings(directory, item_rows, purchases=PURCHASES):
    files = {"dataset_yaml": SPLIT, "items_csv": HEADER + item_rows, "interactions_csv": purchases}
    return load_shop(open_dataset(write_files(directory, **files)))


def make_items(rows):
    ids, starts, ends = zip(*rows, strict=True)
    columns = {"item_id": ids, "text": ids, "available_from": starts, "available_until": ends}
    return build_items(sort_listings(pa.table(columns)))


@given(st.lists(WINDOWS, min_size=1, max_size=10))
def test_build_items_is_on_sale_during_the_union_of_windows(windows):
    rows = [(item_id, start, start + length) for item_id, start, length in windows]
    items = make_items(rows)

    def list_expected(start, end):
        on_sale = {item_id for item_id, opens, closes in rows if opens < end and start < closes}
        return [item_id in on_sale for item_id in items.ids]

    indices = np.arange(len(items.ids))
    for time in range(-1, 30):
        expected = list_expected(time, time + 1)
        assert items.is_on_sale_at(indices, np.full(len(indices), time)).tolist() == expected
        assert items.count_on_sale(np.array([time])).tolist() == [sum(expected)]
        assert items.is_on_sale_during(time, time + 1).tolist() == expected
        assert items.is_on_sale_during(time, time + 4).tolist() == list_expected(time, time + 4)


@pytest.mark.parametrize(
    ("day", "expected_window"),
    [(-5, (0, 2)), (1, (0, 2)), (5, (0, 2)), (9.5, (10, 12)), (11, (10, 12)), (40, (20, 22))],
)
def test_select_current_windows_hides_listings_over_a_day_ahead(day, expected_window):
    items = make_items([("a", start * DAY, (start + 2) * DAY) for start in (0, 10, 20)])

    current = items.select_current_windows(int(day * DAY))

    assert (current.available_from[0] / DAY, current.available_until[0] / DAY) == expected_window


def test_load_shop_keeps_purchases_in_every_window_of_an_item(tmp_path):
    loaded = load_listings(
        tmp_path, "a,new,100,2017-06-10,2017-06-30\na,old,900,2017-06-01,2017-06-05\n"
    )

    assert len(loaded.shop.purchases) == 3
    assert loaded.dropped_counts["interactions"] == {"outside the item's sale window": 1}


@pytest.mark.parametrize(("start", "expected_text"), [("06-08", "new"), ("06-11", "old")])
def test_load_shop_ignores_fields_of_a_relisting_after_training(tmp_path, start, expected_text):
    loaded = load_listings(
        tmp_path, f"a,new,1,2017-{start},2017-06-30\na,old,9,2017-06-01,2017-06-05\n"
    )

    assert loaded.shop.items.texts.tolist() == [expected_text]
    assert loaded.listings["text"].take(loaded.listing_indices).to_pylist() == [expected_text]


def test_load_shop_joins_overlapping_windows_with_equal_fields(tmp_path):
    loaded = load_listings(tmp_path, "a,x,1,2017-06-01,2017-06-10\na,x,1,2017-06-10,2017-06-30\n")

    assert len(loaded.shop.purchases) == 4


def test_load_shop_drops_only_the_free_window_of_an_item(tmp_path):
    rows = "a,x,1,2017-06-01,2017-06-05\na,x,0,2017-06-06,2017-06-08\na,x,1,2017-06-10,\n"

    times = load_listings(tmp_path, rows).shop.purchases.time

    assert len(times) == 3
    assert parse_time("2017-06-07 12:00", None, "") not in times


@pytest.mark.parametrize(
    ("rows", "column"),
    [
        pytest.param("a,x,1,,\na,y,1,,\n", "text", id="no windows"),
        pytest.param("a,x,1,2017-06-01,\na,x,1,2017-06-01,2017-06-05\n", "until", id="same start"),
        pytest.param("a,x,1,2017-06-01,\na,x,2,2017-06-05,\n", "price", id="overlap"),
    ],
)
def test_load_shop_rejects_contradictory_listings(tmp_path, rows, column):
    with pytest.raises(DataError, match=f"different rows for item_id 'a', which .*{column}"):
        load_listings(tmp_path, rows)


def test_catalog_scales_ignore_items_first_sold_after_training(tmp_path):
    rows = "a,x,100,,\nlater,y,90000,,\nunsold,z,5,,\nlisted,w,1000,2017-06-03,\n"
    loaded = load_listings(tmp_path, rows, PURCHASES + "u,later,2017-06-21 12:00\n")
    words = pa.array([[text] for text in loaded.shop.items.texts], WORD_LIST_TYPE)

    statistics = Catalog.from_shop(
        loaded.shop, words, words, extract_item_attributes(loaded.listings)
    ).statistics

    assert sorted(statistics.words) == ["w", "x"]
    assert statistics.attribute_encoder.numeric_scales[-1, 0] == pytest.approx((4.6 + 6.9) / 2)
