"""A generator of posts: background topics, a constant rate for every theme, and bursts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Bools, Floats, Ints, Strings
from recsys.data.times import HOUR
from recsys.io.synthetic.locales import Locale
from recsys.io.synthetic.settings import SynthSettings, to_timestamps
from recsys.io.synthetic.themes import THEMES

THEMED_POST_FRACTION = 0.15  # of the posts outside bursts
BURST_POST_FRACTION = 0.15  # added to the stream at the peak of a burst of strength 1
WORDS_PER_TOPIC = 25


@dataclass(frozen=True)
class Bursts:
    """Temporary increases in the posts about a theme. `start` is in hours."""

    theme: Ints
    start: Ints
    hours_to_peak: Floats
    strength: Floats

    @classmethod
    def sample(cls, settings: SynthSettings, rng: np.random.Generator) -> "Bursts":
        count = rng.poisson(settings.bursts * settings.days)
        return cls(
            theme=rng.integers(len(THEMES), size=count),
            start=np.sort(rng.integers(settings.days * 24, size=count)),
            hours_to_peak=rng.uniform(4, 12, count),
            strength=rng.uniform(0.5, 1.5, count),
        )

    def compute_intensity(self, hour_count: int, delay_hours: int = 0) -> Floats:
        """Return (hours, themes) intensities. A burst peaks at `strength` and decays in days."""
        intensity = np.zeros((hour_count, len(THEMES)))
        for theme, start, hours_to_peak, strength in zip(
            self.theme, self.start, self.hours_to_peak, self.strength, strict=True
        ):
            age = (np.arange(hour_count) - start - delay_hours).clip(0) / hours_to_peak
            intensity[:, theme] += strength * age * np.exp(1 - age)
        return intensity


def compute_hourly_activity(hour_count: int) -> Floats:
    """Return the relative activity in each hour, with its daily minimum at 05:00."""
    return 1 - 0.75 * np.cos(2 * np.pi * (np.arange(hour_count) - 5) / 24)


def compute_zipf_weights(count: int) -> Floats:
    weights: Floats = 1 / np.arange(2.0, count + 2) ** 0.9
    weights /= weights.sum()
    return weights


def generate_posts(
    settings: SynthSettings,
    locale: Locale,
    bursts: Bursts,
    vocabulary: Strings,
    rng: np.random.Generator,
) -> Iterator[pa.Table]:
    """Yield a table of `id`, `created_at` and `text` for each day.

    A post's subject is a theme index, or `len(THEMES)` for a background post.
    """
    hour_count = settings.days * 24
    base_rate = THEMED_POST_FRACTION / len(THEMES)
    theme_rates = base_rate + BURST_POST_FRACTION * bursts.compute_intensity(hour_count)
    background_rates = np.full((hour_count, 1), 1 - THEMED_POST_FRACTION)
    activity = compute_hourly_activity(hour_count)[:, None]
    rates = np.hstack([theme_rates, background_rates]) * activity
    counts = rng.multinomial(settings.posts, (rates / rates.sum()).ravel())
    # Posts at the base rate always name goods, and burst posts do with probability `named`.
    naming_probabilities = 1 - (1 - settings.named) * (1 - base_rate / theme_rates)
    naming_probabilities = np.hstack([naming_probabilities, np.ones((hour_count, 1))])
    (naming_rng,) = rng.spawn(1)
    next_id = 0
    for day, day_counts in enumerate(counts.reshape(settings.days, -1)):
        flat_indices = np.repeat(np.arange(len(day_counts)), day_counts)
        hours_of_day, subjects = np.divmod(flat_indices, len(THEMES) + 1)
        hours = 24 * day + hours_of_day
        seconds = hours * HOUR + rng.integers(HOUR, size=len(hours))
        order = np.argsort(seconds)
        names_goods = naming_rng.random(len(hours)) < naming_probabilities[hours, subjects]
        yield pa.table(
            {
                "id": next_id + np.arange(len(seconds)),
                "created_at": to_timestamps(seconds[order], locale.zone),
                "text": _generate_texts(
                    locale, subjects[order], names_goods[order], vocabulary, rng
                ),
            }
        )
        next_id += len(seconds)


def _generate_texts(
    locale: Locale,
    subjects: Ints,
    names_goods: Bools,
    vocabulary: Strings,
    rng: np.random.Generator,
) -> pa.Array:
    """Return texts with three words on the post's subject and up to four random words."""
    post_count = len(subjects)
    topic_count = len(vocabulary) // WORDS_PER_TOPIC
    words = rng.choice(vocabulary, (post_count, 7), p=compute_zipf_weights(len(vocabulary)))
    topics = rng.choice(topic_count, (post_count, 1), p=compute_zipf_weights(topic_count))
    ranks = rng.choice(WORDS_PER_TOPIC, (post_count, 3), p=compute_zipf_weights(WORDS_PER_TOPIC))
    words[:, :3] = vocabulary[topics + topic_count * ranks]
    themed_rows = np.flatnonzero(subjects < len(THEMES))

    def sample_theme_words(words_by_theme: Strings) -> Strings:
        columns = rng.integers(words_by_theme.shape[1], size=len(themed_rows))
        return words_by_theme[subjects[themed_rows], columns]

    words[themed_rows, 0] = sample_theme_words(locale.events)
    words[themed_rows, 1] = sample_theme_words(locale.events)
    goods = sample_theme_words(locale.goods)
    words[themed_rows, 2] = np.where(names_goods[themed_rows], goods, words[themed_rows, 2])
    words[:, 1:] = rng.choice(np.array(locale.connectives, object), (post_count, 6)) + words[:, 1:]
    words[np.arange(7) >= rng.integers(3, 8, (post_count, 1))] = ""
    parts = [*words.T, rng.choice(np.array(locale.endings, object), post_count)]
    return pc.binary_join_element_wise(*(pa.array(part, pa.string()) for part in parts), "")
