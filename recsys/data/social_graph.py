"""The follow task's data: users, their edges and keywords, and labeled impressions."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy import sparse

from recsys.arrays import Bools, Ints, StoredAs, Strings

CATEGORY_LEVELS = 4
GENDER_COUNT = 3  # unknown, and the dataset's codes 1 and 2
BIRTH_YEARS = range(1900, 2100)  # any other year is stored as 0, meaning unknown


@dataclass(frozen=True)
class SocialGraph:
    """Users and their relations.

    A user is an index into the sorted `ids`. Every per-user array has one extra, empty row at
    `unknown_user_index`. An item is an index into `items`, the users that can be recommended.

    `follows`, `mentions`, `retweets` and `comments` are (users, users), from row to column.
    `keywords` is (users, keywords) and `item_keywords` is (items, keywords); both hold weights.
    `categories` is (levels, items): each item's node at each depth of the category tree.
    """

    ids: Annotated[Ints, StoredAs("ids")]
    birth_year: Annotated[Ints, StoredAs("born")]
    gender: Annotated[Ints, StoredAs("gender")]
    tweets: Annotated[Ints, StoredAs("tweets")]
    follows: Annotated[sparse.csr_array, StoredAs("follows")]
    mentions: Annotated[sparse.csr_array, StoredAs("mentions")]
    retweets: Annotated[sparse.csr_array, StoredAs("retweets")]
    comments: Annotated[sparse.csr_array, StoredAs("comments")]
    keyword_ids: Annotated[Ints, StoredAs("keyword_ids")]
    keywords: Annotated[sparse.csr_array, StoredAs("keywords")]
    items: Annotated[Ints, StoredAs("items")]
    item_keywords: Annotated[sparse.csr_array, StoredAs("item_keywords")]
    categories: Annotated[Ints, StoredAs("categories")]
    category_names: Annotated[Strings, StoredAs("category_names")]

    @property
    def unknown_user_index(self) -> int:
        return len(self.ids)

    @property
    def item_ids(self) -> Ints:
        return self.ids[self.items]

    @property
    def actions(self) -> tuple[sparse.csr_array, ...]:
        return self.mentions, self.retweets, self.comments


@dataclass(frozen=True)
class Impressions:
    """Distinct (user, item) pairs in sorted order, and whether the user accepted each."""

    user: Annotated[Ints, StoredAs("user")]
    item: Annotated[Ints, StoredAs("item")]
    accepted: Annotated[Bools, StoredAs("accepted")]

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Bools | slice) -> "Impressions":
        return Impressions(self.user[rows], self.item[rows], self.accepted[rows])

    def get_user_offsets(self) -> Ints:
        """Return the first row of each distinct user."""
        return np.flatnonzero(np.diff(self.user, prepend=-1))

    def get_unique_users(self) -> Ints:
        return self.user[self.get_user_offsets()]

    def count_per_user(self) -> Ints:
        """Return the number of rows of each distinct user."""
        return np.diff(self.get_user_offsets(), append=len(self))


@dataclass(frozen=True)
class FollowDataset:
    """A graph and its impressions.

    `log` shares no pair with `test`. `held_out` marks the rows of `log` used for validation.
    """

    graph: Annotated[SocialGraph, StoredAs("network")]
    log: Annotated[Impressions, StoredAs("log")]
    held_out: Annotated[Bools, StoredAs("held_out")]
    test: Annotated[Impressions, StoredAs("test")]

    @property
    def train(self) -> Impressions:
        return self.log[~self.held_out]

    @property
    def validation(self) -> Impressions:
        return self.log[self.held_out]

    def get_splits(self) -> dict[str, Impressions]:
        return {"train": self.train, "validation": self.validation, "test": self.test}
