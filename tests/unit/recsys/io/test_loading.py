import pytest

from recsys.errors import DataError
from recsys.io.dataset import open_dataset
from recsys.io.loading import extract_item_attributes, load_shop
from recsys.io.timestamps import parse_time
from tests.support.factories import write_files

FILES = {
    "dataset_yaml": "split: {validation_from: 2017-06-02, test_from: 2017-06-03}",
    "items_csv": "item_id,text,price,available_from,available_until\n"
    'a,傘,"¥1,200",,\nb,靴,0.5,2017-06-02,2017-06-03\ngift,券,0.00,,\n',
    "interactions_csv": "user_id,item_id,timestamp\n"
    "02,a,2017-06-03 12:00\n01,a,2017-06-01 12:00\n01,b,2017-06-02 12:00\n",
    "users_csv": "user_id,Gender\n02,f\n03,m\n",
}


def load_files(directory, **changes):
    return load_shop(open_dataset(write_files(directory, **FILES | changes)))


def test_load_shop_sorts_purchases_and_aligns_user_attributes(tmp_path):
    loaded = load_files(tmp_path)
    shop = loaded.shop
    assert shop.user_ids[shop.purchases.user].tolist() == ["01", "01", "02"]
    assert shop.items.ids[shop.purchases.item].tolist() == ["a", "b", "a"]
    assert loaded.attributes["gender"].tolist() == [None, "f", "m"]


def test_load_shop_reads_title_price_and_listed_attributes(tmp_path):
    items = 'item_id,name,about,price,Brand,sold\nb,"靴\n革",黒,100,x,9\na,傘,長い,"1,200",y,9\n'
    items_config = "\nitems: {text: [name, about], attributes: [brand]}"
    loaded = load_files(
        tmp_path, items_csv=items, dataset_yaml=FILES["dataset_yaml"] + items_config
    )
    assert loaded.shop.items.extract_titles() == ["傘", "靴"]
    assert {
        name: values.tolist() for name, values in extract_item_attributes(loaded.listings).items()
    } == {
        "brand": ["y", "x"],
        "category": [None, None],
        "log price": ["7.1", "4.6"],
    }


@pytest.mark.parametrize(
    ("price", "expected_count"),
    [
        ("0", 1),
        ("¥0", 1),
        ("０円", 1),
        ('"0,00 €"', 1),
        ("0.0E+00", 1),
        ("100", 0),
        ("0.05", 0),
        ("1.2E+03", 0),
        ("NaN", 0),
        ("#DIV/0!", 0),
        ("無料", 1),
        ("", 0),
    ],
)
def test_load_shop_drops_only_zero_price_as_free(tmp_path, price, expected_count):
    loaded = load_files(tmp_path, items_csv=f"item_id,text,price\na,傘,1\nb,靴,1\nc,券,{price}\n")
    assert loaded.dropped_counts["items"].get("free", 0) == expected_count


def test_load_shop_counts_dropped_rows_by_reason(tmp_path):
    invalid_rows = (
        "01,b,2017-06-04 00:00\n01,a,1970-01-01\n01,a,2099-01-01\n"
        "Total,9\n01,b,2017-06-01 23:59\n01,gift,2017-06-02\n01,z,2017-06-02\n"
        ",a,2017-06-02\n01,a,\n01,a,2017-06-01 12:00\n"
    )
    rows = FILES["interactions_csv"] + invalid_rows
    with pytest.raises(DataError, match=r"8 of 11 rows.*'z' is not in the items.*may_lose: 73%"):
        load_files(tmp_path, interactions_csv=rows)
    lenient_config = FILES["dataset_yaml"] + "\ninteractions: {may_lose: 73%}"
    loaded = load_files(tmp_path, interactions_csv=rows, dataset_yaml=lenient_config)
    assert len(loaded.shop.purchases) == 3
    assert loaded.dropped_counts["items"] == {"free": 1}
    assert loaded.dropped_counts["interactions"] == {
        "outside the item's sale window": 2,
        "stray date": 2,
        "note or total": 1,
        "free item": 1,
        "unknown item": 1,
        "no user_id": 1,
        "no timestamp": 1,
        "exact repeat": 1,
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dataset_yaml": ""}, "the train split is empty"),
        (
            {"dataset_yaml": "split: {validation_from: 2017-06-03, test_from: 2017-06-02}"},
            "validation",
        ),
        (
            {"dataset_yaml": "split: {validation_from: 2017-06-02, test_from: 2018-01-01}"},
            "the test",
        ),
        ({"items_csv": "item_id,text\nx,傘\n"}, r"dropped 3 of 3 .* \(unknown item: 3\)"),
        ({"items_csv": "item_id,text\na,傘\na,靴\n"}, "item_id 'a', which differ in text"),
        ({"items_csv": "item_id,text,price\na,傘,cheap\n"}, "'cheap'"),
        ({"items_csv": "item_id,text,price\na,傘,1万円\n"}, "'1万円'"),
        ({"items_csv": "item_id,text,price\na,傘,-$5\n"}, r"'-\$5'"),
        ({"items_csv": "item_id,text\n"}, "items table has no rows"),
        ({"users_csv": "user_id,age\n7,30\n8,40\n"}, "no buyer is in the users table"),
        (
            {"interactions_csv": FILES["interactions_csv"] + "01,a,2001-01-01\n01,a,2001-01-02\n"},
            "2001.*ten years",
        ),
        (
            {"users_csv": "user_id,age\n2,30\n10,40\n"},
            "users.csv lacks the leading zeros of user_id 02",
        ),
        ({"items_csv": "item_id,text,price\na,傘,0\nb,靴,0\nc,券,1\n"}, "2 of 3 rows of items"),
        ({"dataset_yaml": "split: {train_from: 2018-01-01}"}, "no interaction is between"),
        ({"interactions_csv": FILES["interactions_csv"] + "01,a,2017-06-01T12:00Z\n"}, "timezone:"),
    ],
)
def test_load_shop_rejects_invalid_data(tmp_path, changes, message):
    with pytest.raises(DataError, match=message):
        load_files(tmp_path, **changes)


def test_load_shop_includes_end_date_unless_last_day_is_false(tmp_path):
    for config, end in (("", "2017-06-04"), ("\nitems: {last_day: false}", "2017-06-03")):
        items = load_files(tmp_path, dataset_yaml=FILES["dataset_yaml"] + config).shop.items
        assert items.available_until[1] == parse_time(end, None, "")


def test_load_shop_rejects_date_only_ends_without_last_day_purchases(tmp_path):
    rows = FILES["interactions_csv"] + "".join(f"u{n},b,2017-06-02 13:00\n" for n in range(20))
    with pytest.raises(DataError, match=r"items.csv.*`items: \{last_day: false"):
        load_files(tmp_path, interactions_csv=rows)
    assert (
        len(load_files(tmp_path, interactions_csv=rows + "u,b,2017-06-03 20:00\n").shop.purchases)
        == 24
    )


def test_load_shop_applies_table_timezone_and_date_order(tmp_path):
    rows = FILES["interactions_csv"].replace("12:00", "21:00")
    for day in "123":
        rows = rows.replace(f"2017-06-0{day}", f"{day}/6/2017")
    timezone_config = "\ntimezone: UTC\ninteractions: {timezone: Asia/Tokyo, date_order: dmy}"
    loaded = load_files(
        tmp_path, interactions_csv=rows, dataset_yaml=FILES["dataset_yaml"] + timezone_config
    )
    assert loaded.shop.purchases.time.tolist() == load_files(tmp_path).shop.purchases.time.tolist()


def test_load_shop_drops_rows_outside_split_range(tmp_path):
    rows = FILES["interactions_csv"] + "".join(f"01,a,2017-{m}-15\n" for m in (3, 4, 5, 6, 7))
    split = FILES["dataset_yaml"].replace("}", ", train_from: 2017-06-01, test_until: 2017-06-15}")
    loaded = load_files(tmp_path, interactions_csv=rows, dataset_yaml=split)
    assert loaded.dropped_counts["interactions"] == {
        "outside split.train_from": 3,
        "outside split.test_until": 2,
    }


def test_load_shop_drops_returns_guests_and_filtered_rows(tmp_path):
    rows = "会員,item_id,日,時,数量,Status,Shop\n" + "".join(
        f"{row.replace(' ', ',')},1,sent,web\n"
        for row in FILES["interactions_csv"].splitlines()[1:]
    )
    rows += "01,a,2017-06-02,,-1,sent,web\n01,a,2017-06-02,,1,Void,web\n01,a,2017-06-02,,1,,\n"
    rows += "".join(f"0,a,2017-06-02,10:{n},1,sent,web\n" for n in range(10, 30))
    config = (
        f"{FILES['dataset_yaml']}\ninteractions:\n  user_id: 会員\n  timestamp: [日, 時]\n"
        "  without: {status: [void]}\n  only: {Shop: web}\n"
    )
    with pytest.raises(DataError, match=r"user_id 0 has 20 purchases.*guests: \[0\]"):
        load_files(tmp_path, interactions_csv=rows, dataset_yaml=config)
    loaded = load_files(tmp_path, interactions_csv=rows, dataset_yaml=config + "  guests: [0]")
    assert loaded.shop.purchases.time.tolist() == load_files(tmp_path).shop.purchases.time.tolist()
    assert loaded.dropped_counts["interactions"] == {
        "by only: shop": 1,
        "by without: status": 1,
        "a return": 1,
        "a guest": 20,
    }
