"""A generator of synthetic microblogs with the format and proportions of KDD Cup 2012.

Each user and item has a topic, which determines its keywords and an item's category. The accept
logit of an impression is the sum of a user bias, an item bias, a bonus for a shared topic group,
and an item-specific gender effect. Items with a high bias tend to have more followers.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as csv
from scipy.special import expit

from recsys.arrays import Array, Ints
from recsys.data.times import DAY
from recsys.errors import ConfigError
from recsys.io.follows.files import LABELED_TEST_LOG, TRAIN_LOG
from recsys.settings import Between, Section

GENERATOR_VERSION = 1
START_TIME = 1_318_348_800  # 12 October 2011 in Beijing, the start of the contest's log
TRAIN_DAYS = 31
TEST_DAYS = 19
FIRST_ID = 100_000
MAX_LOG_ROWS = 100_000_000  # a log is built in memory; the contest's has 73 million rows
TOPIC_COUNT = 96
TOPICS_PER_GROUP = 8
WORDS_PER_TOPIC = 2000
KEYWORDS_PER_ITEM = 20
MAX_KEYWORDS_PER_USER = 50
# Means per user.
MEAN_TEST_IMPRESSIONS = 7
MEAN_FOLLOWEES = 22
MEAN_ACTION_TARGETS = 4.6
MEAN_KEYWORDS = 7


@dataclass(frozen=True)
class MicroblogSettings(Section):
    """The size and seed of a synthetic microblog.

    Attributes:
        items: Number of users who are also items.
        offers: Mean number of training log rows per user.
    """

    users: Annotated[int, Between(100, 3_000_000)] = 5000
    items: Annotated[int, Between(10, 100_000)] = 600
    offers: Annotated[float, Between(1, 100)] = 30.5
    seed: Annotated[int, Between(0, 2**31 - 1)] = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.users * self.offers > MAX_LOG_ROWS:
            raise ConfigError(
                f"users={self.users} with offers={self.offers:g} would exhaust memory: keep their "
                f"product within {MAX_LOG_ROWS:,}"
            )


def write_microblog(settings: MicroblogSettings, directory: Path) -> None:
    """Write a complete dataset into the existing `directory`."""
    generator = _MicroblogGenerator(settings)
    # The tables share one random generator, so their order determines the data.
    _write_table(directory, TRAIN_LOG, generator.sample_log(settings.offers, 0, TRAIN_DAYS))
    _write_table(
        directory,
        LABELED_TEST_LOG,
        generator.sample_log(MEAN_TEST_IMPRESSIONS, TRAIN_DAYS, TEST_DAYS),
    )
    _write_table(directory, "user_profile", generator.sample_profiles())
    _write_table(directory, "user_sns", generator.sample_follows())
    _write_table(directory, "user_action", generator.sample_actions())
    _write_table(directory, "item", generator.sample_items())
    _write_table(directory, "user_key_word", generator.sample_user_keywords())
    (directory / "dataset.yaml").write_text("synthetic: true\n")


_Columns = list[Array | pa.Array]


class _MicroblogGenerator:
    """The latent variables of users and items. Each public method returns the columns of a file.

    Item `i` is user `i`, and has the id `FIRST_ID + i`.
    """

    def __init__(self, settings: MicroblogSettings) -> None:
        self._rng = rng = np.random.default_rng(settings.seed)
        self._user_count = settings.users
        self._item_count = min(settings.items, settings.users)
        self._topic = rng.integers(TOPIC_COUNT, size=self._user_count)
        self._gender = rng.integers(1, 3, self._user_count)
        self._activity = rng.lognormal(size=self._user_count)
        self._user_bias = rng.normal(size=self._user_count)
        self._item_bias, self._gender_effect = rng.normal(0, 0.6, (2, self._item_count))
        self._popularity = np.exp(self._item_bias + rng.normal(0, 1.5, self._item_count))

    def sample_log(self, mean_impressions: float, first_day: int, day_count: int) -> _Columns:
        users = self._rng.permutation(self._sample_users(mean_impressions))
        items = self._sample_popular_items(len(users))
        topic_group = self._topic // TOPICS_PER_GROUP
        topic_effect = np.where(topic_group[users] == topic_group[items], 1.5, 0.0)
        affinity = topic_effect + self._gender_effect[items] * (self._gender[users] - 1.5)
        logits = self._user_bias[users] + self._item_bias[items] + affinity - 3.2
        results = np.where(self._rng.random(len(users)) < expit(logits), 1, -1)
        offsets = self._rng.integers(first_day * DAY, (first_day + day_count) * DAY, len(users))
        return [users + FIRST_ID, items + FIRST_ID, results, START_TIME + np.sort(offsets)]

    def sample_profiles(self) -> _Columns:
        user_ids = np.arange(self._user_count) + FIRST_ID
        birth_years = self._rng.normal(1989, 7, self._user_count).astype(int)
        tweet_counts = (80 * self._activity).astype(int)
        tags = np.zeros(self._user_count, int)
        return [user_ids, birth_years, self._gender, tweet_counts, tags]

    def sample_follows(self) -> _Columns:
        followers, followees = self._sample_edges(MEAN_FOLLOWEES)
        return [followers + FIRST_ID, followees + FIRST_ID]

    def sample_actions(self) -> _Columns:
        users, targets = self._sample_edges(MEAN_ACTION_TARGETS)
        return [users + FIRST_ID, targets + FIRST_ID, *self._rng.poisson(0.6, (3, len(users)))]

    def sample_items(self) -> _Columns:
        items = np.arange(self._item_count)
        topics = self._topic[items]
        levels = [np.ones_like(topics), topics // TOPICS_PER_GROUP, topics // 2 % 4, topics % 2]
        owners = items.repeat(KEYWORDS_PER_ITEM)
        keyword_lists = _join_by_owner(owners, _to_strings(self._sample_keywords(owners)))
        return [items + FIRST_ID, _join_columns(levels, "."), keyword_lists]

    def sample_user_keywords(self) -> _Columns:
        users = np.arange(self._user_count)
        keyword_counts = 1 + self._sample_counts(MEAN_KEYWORDS - 1)
        owners = users.repeat(np.minimum(keyword_counts, MAX_KEYWORDS_PER_USER))
        vocabulary_size = WORDS_PER_TOPIC * (TOPIC_COUNT + 1)
        codes = np.unique(owners * vocabulary_size + self._sample_keywords(owners))
        owners, keywords = np.divmod(codes, vocabulary_size)
        weights = (0.1 + 0.9 * self._rng.beta(1, 3, len(keywords))).round(4)
        return [users + FIRST_ID, _join_by_owner(owners, _join_columns([keywords, weights], ":"))]

    def _sample_counts(self, mean_count: float) -> Ints:
        """Sample a Poisson count for each user, with a mean proportional to the user's activity."""
        return self._rng.poisson(mean_count * self._activity / self._activity.mean())

    def _sample_users(self, mean_count: float) -> Ints:
        """Sample sorted user indices, with `mean_count` occurrences per user on average."""
        return np.arange(self._user_count).repeat(self._sample_counts(mean_count))

    def _sample_popular_items(self, count: int) -> Ints:
        probabilities = self._popularity / self._popularity.sum()
        return self._rng.choice(self._item_count, count, p=probabilities)

    def _sample_edges(self, mean_degree: float) -> tuple[Ints, Ints]:
        """Sample distinct (source, target) edges. 70% of targets are items, by popularity."""
        sources = self._sample_users(mean_degree)
        targets = np.where(
            self._rng.random(len(sources)) < 0.7,
            self._sample_popular_items(len(sources)),
            self._rng.integers(self._user_count, size=len(sources)),
        )
        return np.divmod(np.unique(sources * self._user_count + targets), self._user_count)

    def _sample_keywords(self, owners: Ints) -> Ints:
        """Sample a keyword per owner: half from the owner's topic, half from a shared topic."""
        ranks: Ints = (WORDS_PER_TOPIC ** self._rng.random(len(owners))).astype(int)
        is_topical = self._rng.integers(2, size=len(owners)) == 1
        return ranks + np.where(is_topical, WORDS_PER_TOPIC * (1 + self._topic[owners]), 0)


def _write_table(directory: Path, name: str, columns: _Columns) -> None:
    table = pa.table(columns, [str(index) for index in range(len(columns))])
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    csv.write_csv(table, directory / f"{name}.txt", options)


def _to_strings(values: Array) -> pa.Array:
    return pa.array(values).cast(pa.string())


def _join_columns(columns: list[Array], separator: str) -> pa.Array:
    return pc.binary_join_element_wise(*map(_to_strings, columns), separator)


def _join_by_owner(owners: Ints, entries: pa.Array) -> pa.Array:
    """Join each owner's `entries` with semicolons. `owners` must be sorted."""
    offsets = np.append(0, np.bincount(owners).cumsum()).astype(np.int32)
    return pc.binary_join(pa.ListArray.from_arrays(offsets, entries), ";")
