"""Posts in Bluesky Jetstream events, and the choice between their two timestamps."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from recsys.data.times import HOUR, format_time
from recsys.errors import DataError
from recsys.io.tables.json_reader import JsonRecord, get_object

POST_COLLECTION = "app.bsky.feed.post"
MICROSECONDS = 1_000_000
# A post is backdated if `createdAt` precedes `time_us` by more than this.
MAX_LIVE_DELAY_HOURS = 6
MIN_BACKFILL_POSTS = 10
# The unit of an epoch time is inferred from its magnitude, which fails for times near 1970.
_MIN_EPOCH_MICROSECONDS = 10**15


def is_event(record: JsonRecord) -> bool:
    return "did" in record and "time_us" in record


def get_post_id(event: JsonRecord, operation: str) -> str | None:
    """Return `DID/RKEY` if `event` is a commit of `operation` on a post."""
    commit = get_object(event, "commit")
    if commit.get("operation") != operation or commit.get("collection") != POST_COLLECTION:
        return None
    return f"{event['did']}/{commit.get('rkey')}"


def extract_posts(event: JsonRecord) -> list[JsonRecord]:
    """Return the post that `event` creates, if any, as a flat row.

    `created_at` is `time_us`, when the relay received the post. `createdAt` is what the author's
    app claims, capped at `time_us`; it is read only if dataset.yaml maps `created_at` to it.
    """
    post_id = get_post_id(event, "create")
    if post_id is None:
        return []
    post = get_object(event["commit"], "record")
    languages = post.get("langs")
    received = parse_microseconds(event["time_us"])
    claimed = _parse_claimed_time(post.get("createdAt"))
    return [
        {
            "id": post_id,
            "created_at": event["time_us"],
            "time_us": event["time_us"],
            "createdAt": claimed and str(min(claimed, received or claimed)),
            "text": post.get("text"),
            "lang": languages[:1] if isinstance(languages, list) else None,
        }
    ]


def parse_microseconds(value: Any) -> int | None:
    """Return `value` as an integer, or None unless it is a string of at most 17 digits."""
    return int(value) if isinstance(value, str) and len(value) <= 17 and value.isdecimal() else None


def _parse_claimed_time(value: Any) -> int | None:
    """Return a `createdAt` in epoch microseconds, or None if it is invalid or has no time zone."""
    try:
        claimed = datetime.fromisoformat(value)
    except (TypeError, ValueError):
        return None
    if claimed.tzinfo is None:
        return None
    microseconds = round(claimed.timestamp() * MICROSECONDS)
    return microseconds if microseconds >= _MIN_EPOCH_MICROSECONDS else None


@dataclass
class BackfillDetector:
    """Counts one file's posts, and those that are backdated, by the hour of their `time_us`."""

    post_counts: Counter[int] = field(default_factory=Counter)
    backdated_counts: Counter[int] = field(default_factory=Counter)

    def add_rows(self, rows: Iterable[JsonRecord]) -> None:
        """Count the rows that came from `extract_posts`."""
        for row in rows:
            if received := parse_microseconds(row.get("time_us")):
                hour = received // (HOUR * MICROSECONDS)
                self.post_counts[hour] += 1
                claimed = parse_microseconds(row.get("createdAt")) or received
                if received - claimed > MAX_LIVE_DELAY_HOURS * HOUR * MICROSECONDS:
                    self.backdated_counts[hour] += 1

    def validate_counts(self) -> None:
        """Raise `DataError` if over half of any hour's posts are backdated.

        A backfill can't be distinguished from forged `createdAt` values, so the user must choose.
        """
        for hour, count in self.backdated_counts.most_common():
            if count >= MIN_BACKFILL_POSTS and 2 * count > self.post_counts[hour]:
                raise DataError(
                    f"{count:,} of the {self.post_counts[hour]:,} posts with a time_us in the hour "
                    f"from {format_time(hour * HOUR, 'UTC')} have a createdAt more than "
                    f"{MAX_LIVE_DELAY_HOURS} hours earlier. If they were backfilled, set "
                    "`posts: {created_at: createdAt}` in dataset.yaml; if they were collected "
                    "live, set `posts: {created_at: time_us}`"
                )
