"""The writer of a synthetic dataset directory."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as pq

from recsys.data.times import HOUR
from recsys.io.synthetic.locales import JAPANESE, Locale
from recsys.io.synthetic.settings import SynthSettings, to_timestamps
from recsys.io.synthetic.shop import generate_items, generate_purchases, generate_users
from recsys.io.synthetic.stream import Bursts, generate_posts

VERSION = 1  # increment it whenever the same settings would give different data
MIN_DEFAULT_SPLIT_DAYS = 42


def write_dataset(
    settings: SynthSettings, output_directory: Path, locale: Locale = JAPANESE
) -> None:
    """Write the tables and dataset.yaml to an existing directory.

    Each table has its own random generator, so `effect` and `delay` change only the purchases.
    bursts.csv is the ground truth, and is not read by the product.
    """
    word_rng, burst_rng, item_rng, user_rng, purchase_rng, post_rng = np.random.default_rng(
        settings.seed
    ).spawn(6)
    vocabulary = locale.generate_words(settings.words, word_rng)
    bursts = Bursts.sample(settings, burst_rng)
    items = generate_items(settings, locale, vocabulary, item_rng)
    users, preferences = generate_users(settings, locale, user_rng)
    tables = {
        "items": items.table,
        "users": users,
        "interactions": generate_purchases(
            settings, locale, items, preferences, bursts, purchase_rng
        ),
        "bursts": _build_burst_table(bursts, locale),
    }
    for name, table in tables.items():
        csv.write_csv(table, output_directory / f"{name}.csv")

    daily_posts = generate_posts(settings, locale, bursts, vocabulary, post_rng)
    first_day = next(daily_posts)
    posts_path = output_directory / "posts.parquet"
    with pq.ParquetWriter(posts_path, first_day.schema, compression="zstd") as writer:
        writer.write_table(first_day)
        for posts in daily_posts:
            writer.write_table(posts)

    settings_text = " ".join(f"{key}={value}" for key, value in asdict(settings).items())
    if locale != JAPANESE:
        settings_text += f" language={locale.language}"
    (output_directory / "dataset.yaml").write_text(
        f"# Made by `backdrop synth` with {settings_text}\n"
        f"synthetic: true\nlanguage: {locale.language}\ntimezone: {locale.zone}\n"
        f"{_format_split_config(settings.days, locale.zone)}"
    )


def _build_burst_table(bursts: Bursts, locale: Locale) -> pa.Table:
    themes = [locale.themes[index] for index in bursts.theme]
    return pa.table(
        {
            "start": to_timestamps(bursts.start * HOUR, locale.zone),
            "category": [theme.name for theme in themes],
            "words": [theme.events for theme in themes],
            "hours_to_peak": bursts.hours_to_peak.round(1),
            "strength": bursts.strength.round(2),
        }
    )


def _format_split_config(day_count: int, zone: str) -> str:
    """Return YAML that gives validation and test a quarter each of a short dataset.

    The default split uses three weeks for them, which would leave too little for training.
    """
    if day_count >= MIN_DEFAULT_SPLIT_DAYS:
        return ""
    quarter_seconds = day_count * 6 * HOUR
    split_times = to_timestamps(np.array([2, 3]) * quarter_seconds, zone)
    validation_from, test_from = split_times.to_pylist()
    return f"split:\n  validation_from: {validation_from}\n  test_from: {test_from}\n"
