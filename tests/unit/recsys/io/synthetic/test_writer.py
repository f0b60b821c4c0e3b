from dataclasses import replace

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv as csv
import pyarrow.parquet as pq
import pytest

from recsys.data.times import DAY, HOUR
from recsys.io.dataset import open_dataset
from recsys.io.loading import load_shop
from recsys.io.synthetic import SCALES, write_dataset
from recsys.io.synthetic.locales import ENGLISH, JAPANESE, LOCALES
from recsys.text.tokenizer import tokenize_texts

SETTINGS = replace(SCALES["tiny"], items=800, purchases=30_000, posts=20_000, delay=24, bursts=0.7)


def generate_dataset(directory, **overrides):
    directory.mkdir(exist_ok=True)
    write_dataset(replace(SETTINGS, **overrides), directory)
    return directory


def compute_sales_lift(directory, delay_hours):
    """Divide a theme's sales in the day from `delay_hours` after a burst by the day before it."""
    shop = load_shop(open_dataset(directory)).shop
    categories = csv.read_csv(directory / "items.csv")["category"].to_numpy()
    sales_after = sales_before = 0
    for burst in csv.read_csv(directory / "bursts.csv").to_pylist():
        burst_time = burst["start"].timestamp()
        times = shop.purchases.time[categories[shop.purchases.item] == burst["category"]]
        hours = (times - burst_time) / HOUR
        if DAY < burst_time - shop.timeline.get_segment_start(1) < 24 * DAY:
            sales_after += ((delay_hours <= hours) & (hours < delay_hours + 24)).sum()
            sales_before += ((hours >= -24) & (hours < 0)).sum()
    return sales_after / sales_before


def test_write_dataset_effect_changes_only_purchases_after_delay(tmp_path):
    with_effect = generate_dataset(tmp_path / "with_effect")
    without_effect = generate_dataset(tmp_path / "without_effect", effect=0)

    assert compute_sales_lift(with_effect, delay_hours=24) > 2
    assert compute_sales_lift(with_effect, delay_hours=0) == pytest.approx(1, abs=0.35)
    assert compute_sales_lift(without_effect, delay_hours=24) == pytest.approx(1, abs=0.15)
    for name in ("posts.parquet", "items.csv", "users.csv", "bursts.csv"):
        assert (with_effect / name).read_bytes() == (without_effect / name).read_bytes()


@pytest.mark.parametrize("named", [0, 1])
def test_write_dataset_bursts_mention_goods_only_if_named(tmp_path, named):
    def count_mentions(**overrides):
        generate_dataset(tmp_path, purchases=100, **overrides)
        texts = pq.read_table(tmp_path / "posts.parquet")["text"]
        return [
            pc.sum(pc.match_substring_regex(texts, "|".join(words.flat))).as_py()
            for words in (JAPANESE.events, JAPANESE.goods)
        ]

    event_count, goods_count = count_mentions(named=named)
    baseline_event_count, baseline_goods_count = count_mentions(bursts=0)

    assert event_count > 1.4 * baseline_event_count
    assert (goods_count > baseline_goods_count) == named


def test_write_dataset_has_exact_sizes_and_no_invalid_rows(tiny_dataset):
    expected = SCALES["tiny"]
    dataset = open_dataset(tiny_dataset)

    loaded = load_shop(dataset)

    assert dataset.synthetic
    assert not any(loaded.dropped_counts.values())
    assert len(loaded.shop.purchases) == expected.purchases
    assert len(loaded.shop.items.ids) == expected.items
    assert len(loaded.shop.user_ids) == expected.users
    assert pq.read_metadata(tiny_dataset / "posts.parquet").num_rows == expected.posts
    assert list(loaded.attributes) == ["age", "gender", "prefecture"]


@pytest.mark.parametrize("locale", LOCALES.values(), ids=LOCALES)
def test_theme_words_are_distinct_single_tokens(locale):
    words = [*locale.goods.flat, *locale.events.flat]
    texts = [f"{word}{locale.connectives[0]}{word}" for word in words]

    token_lists = tokenize_texts(texts, locale.language).to_pylist()

    missing = [word for word, tokens in zip(words, token_lists, strict=True) if word not in tokens]
    assert missing == []
    assert len(set(words)) == len(words)


def test_english_item_text_tokenizes_to_its_fields():
    brands = ENGLISH.generate_words(len(ENGLISH.promotion_labels), np.random.default_rng(0))

    for label, brand in zip(ENGLISH.promotion_labels, brands, strict=True):
        text = ENGLISH.item_template.format(label=label, brand=brand, main="boots", extra="poncho")

        expected = [label.lower(), brand, "boots", "poncho", "set"]
        assert tokenize_texts([text], "en").to_pylist() == [expected]
