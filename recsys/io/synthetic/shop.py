"""Generators of flash-sale items, users and purchases."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recsys.arrays import Floats, Ints, Strings
from recsys.data.times import HOUR
from recsys.io.synthetic.locales import Locale
from recsys.io.synthetic.settings import SALE_DAYS, SynthSettings, to_timestamps
from recsys.io.synthetic.stream import Bursts, compute_hourly_activity, compute_zipf_weights

BURST_LIFT = 8.0  # at effect=1, a burst of strength 1 multiplies its theme's demand by 1 + this


@dataclass(frozen=True)
class SyntheticItems:
    """The items table, and each item's latent theme, quality and sale window."""

    table: pa.Table
    theme: Ints
    quality: Floats
    start_hour: Ints
    end_hour: Ints


def generate_items(
    settings: SynthSettings, locale: Locale, vocabulary: Strings, rng: np.random.Generator
) -> SyntheticItems:
    """Generate items whose sales start at 10:00. An item's text partly determines its quality."""
    count = settings.items
    themes = rng.integers(len(locale.themes), size=count)
    main_goods, extra_goods = rng.integers(locale.goods.shape[1], size=(2, count))
    labels = rng.integers(len(locale.promotion_labels), size=count)
    brands = rng.choice(vocabulary, count)
    texts = [
        locale.item_template.format(
            label=locale.promotion_labels[label],
            brand=brand,
            main=locale.goods[theme, main],
            extra=locale.goods[theme, extra],
        )
        for theme, main, extra, label, brand in zip(
            themes, main_goods, extra_goods, labels, brands, strict=True
        )
    ]
    goods_effects = rng.normal(0, 0.4, locale.goods.shape)
    label_effects = rng.normal(0, 0.3, len(locale.promotion_labels))
    text_effects = goods_effects[themes, main_goods] + label_effects[labels]
    min_days, max_days = SALE_DAYS
    start_hours = 24 * np.sort(rng.integers(-min_days, settings.days, count)) + 10
    end_hours = start_hours + 24 * rng.integers(min_days, max_days + 1, count)
    columns = {
        "item_id": _format_ids("i", np.arange(count)),
        "text": texts,
        "category": [locale.themes[theme].name for theme in themes],
        "price": locale.price_step * np.ceil(rng.lognormal(3.3, 0.7, count)).astype(int),
        "available_from": to_timestamps(start_hours * HOUR, locale.zone),
        "available_until": to_timestamps(end_hours * HOUR, locale.zone),
    }
    quality = np.exp(text_effects + rng.normal(0, 0.5, count))
    return SyntheticItems(pa.table(columns), themes, quality, start_hours, end_hours)


def generate_users(
    settings: SynthSettings, locale: Locale, rng: np.random.Generator
) -> tuple[pa.Table, Floats]:
    """Return the users table, and (users, themes) preferences that partly depend on its columns."""
    count = settings.users
    is_female = rng.random(count) < 0.6
    ages = rng.normal(41, 12, count).clip(18, 80).astype(int)
    regions = rng.choice(len(locale.regions), count, p=compute_zipf_weights(len(locale.regions)))
    log_preferences = (
        np.outer(is_female - 0.5, rng.normal(0, 1.0, len(locale.themes)))
        + np.outer((ages - 41) / 12, rng.normal(0, 0.4, len(locale.themes)))
        + rng.normal(0, 0.2, (len(locale.regions), len(locale.themes)))[regions]
        + rng.normal(0, 1.0, (count, len(locale.themes)))
    )
    columns = {
        "user_id": _format_ids("u", np.arange(count)),
        "gender": np.where(is_female, *locale.genders),
        "age": ages,
        locale.region_column: np.array(locale.regions)[regions],
    }
    return pa.table(columns), np.exp(log_preferences)


def generate_purchases(
    settings: SynthSettings,
    locale: Locale,
    items: SyntheticItems,
    preferences: Floats,
    bursts: Bursts,
    rng: np.random.Generator,
) -> pa.Table:
    """Sample purchases of items on sale, in proportion to preference × quality × burst lift."""
    hour_count = settings.days * 24
    lift = 1 + settings.effect * BURST_LIFT * bursts.compute_intensity(hour_count, settings.delay)
    on_sale_by_hour = [
        np.flatnonzero((items.start_hour <= hour) & (hour < items.end_hour))
        for hour in range(hour_count)
    ]
    has_items = np.array([len(on_sale) > 0 for on_sale in on_sale_by_hour])
    rates = np.where(has_items, compute_hourly_activity(hour_count), 0)
    hourly_counts = rng.multinomial(settings.purchases, rates / rates.sum())
    activity = rng.lognormal(0, 1, len(preferences))
    users = rng.choice(len(preferences), settings.purchases, p=activity / activity.sum())
    purchased_items = []
    for hour, buyers in enumerate(np.split(users, hourly_counts.cumsum()[:-1])):
        on_sale = on_sale_by_hour[hour]
        theme_demand = preferences[buyers] * lift[hour]
        cumulative = (theme_demand[:, items.theme[on_sale]] * items.quality[on_sale]).cumsum(axis=1)
        thresholds = rng.random((len(buyers), 1)) * cumulative[:, -1:]
        purchased_items.append(on_sale[(cumulative < thresholds).sum(axis=1)])
    hours = np.repeat(np.arange(hour_count), hourly_counts)
    columns = {
        "user_id": _format_ids("u", users),
        "item_id": _format_ids("i", np.concatenate(purchased_items)),
        "timestamp": to_timestamps(hours * HOUR + rng.integers(HOUR, size=len(users)), locale.zone),
    }
    return pa.table(columns).sort_by("timestamp")


def _format_ids(prefix: str, numbers: Ints) -> list[str]:
    return [f"{prefix}{number:06d}" for number in numbers]
