"""The run's latest posts and the event log's posts, as one stream."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from backdrop.ingest.corpus_stream import CorpusStream, list_days_in_range, slice_by_hour
from backdrop.runs.event_log import LogSnapshot
from backdrop.tasks.purchases.serving_state import ServingStateReader
from recsys.arrays import Floats
from recsys.data.times import DAY, HOUR
from recsys.text.counts import COUNTS_SCHEMA, POSTS_SCHEMA, count_words_by_hour

LOGGED_POST_SCHEMA = pa.schema(
    {"created_at": pa.int64(), "words": POSTS_SCHEMA.field("words").type}
)


@dataclass(frozen=True)
class _DailyPosts:
    posts: pa.Table

    @cached_property
    def word_counts(self) -> pa.Table:
        return count_words_by_hour(self.posts)


class LiveCorpus:
    """A cache of posts by UTC day, read on demand. Ranges are `[start, end)` in hours since 1970.

    Of the run's posts, it uses the whole hours before the time `before`.
    """

    def __init__(self, serving_state: ServingStateReader, before: int) -> None:
        self._serving_state = serving_state
        self._run_end_hour = before // HOUR
        self._days: dict[int, _DailyPosts] = {}

    def attach_snapshot(self, log_snapshot: LogSnapshot, changed_times: Iterable[int]) -> None:
        """Read from `log_snapshot` from now on, and evict the days of `changed_times`."""
        self._log_snapshot = log_snapshot
        for timestamp in changed_times:
            self._days.pop(timestamp // DAY, None)

    def evict_before(self, hour: int) -> None:
        self._days = {day: posts for day, posts in self._days.items() if day >= hour // 24}

    def read_posts(self, start: int, end: int) -> pa.Table:
        tables = (slice_by_hour(day.posts, start, end) for day in self._read_days(start, end))
        return pa.concat_tables([POSTS_SCHEMA.empty_table(), *tables])

    def read_word_counts(self, start: int, end: int) -> pa.Table:
        tables = (slice_by_hour(day.word_counts, start, end) for day in self._read_days(start, end))
        return pa.concat_tables([COUNTS_SCHEMA.empty_table(), *tables])

    def _read_days(self, start: int, end: int) -> list[_DailyPosts]:
        """Return the non-empty days that overlap the range."""
        days = list_days_in_range(start, end)
        for day in days:
            if day not in self._days:
                self._days[day] = self._load_day(day)
        return [self._days[day] for day in days if len(self._days[day].posts)]

    def _load_day(self, day: int) -> _DailyPosts:
        rows = self._log_snapshot.read_table("posts", LOGGED_POST_SCHEMA, day=day)
        hours = rows["created_at"].to_numpy() // HOUR
        logged_posts = pa.table([hours, rows["words"]], POSTS_SCHEMA.names)
        run_posts = self._serving_state.read_posts(24 * day, min(24 * day + 24, self._run_end_hour))
        return _DailyPosts(_merge_posts(run_posts, logged_posts).sort_by("hour").combine_chunks())


def _merge_posts(run_posts: pa.Table, logged_posts: pa.Table) -> pa.Table:
    """Concatenate the tables, counting once each post that is in both.

    A feed may overlap the run's posts, which have no ids, so posts are matched by hour and words.
    """
    if len(run_posts) and len(logged_posts):
        unmatched_counts = Counter(_iter_deduplication_keys(run_posts))
        is_new = []
        for key in _iter_deduplication_keys(logged_posts):
            unmatched_counts[key] -= 1
            is_new.append(unmatched_counts[key] < 0)
        logged_posts = logged_posts.filter(is_new)
    return pa.concat_tables([run_posts, logged_posts])


def _iter_deduplication_keys(posts: pa.Table) -> Iterable[tuple[int, str]]:
    texts = pc.binary_join(posts["words"], " ")
    return zip(posts["hour"].to_pylist(), texts.to_pylist(), strict=True)


@dataclass(frozen=True, eq=False)
class LiveStream(CorpusStream[LiveCorpus]):
    """The stream that signals read. It is valid for one snapshot of the log."""

    corpus: LiveCorpus
    serving_state: ServingStateReader
    zone: str
    segment_hours: Sequence[int]

    @property
    def dictionary(self) -> pa.Array:
        vocabulary, _ = self.serving_state.lexicon
        return vocabulary[: self.serving_state.metadata.dictionary_size]

    def load_vocabulary_vectors(self) -> tuple[pa.Array, Floats]:
        return self.serving_state.lexicon
