"""Extracts posts from Twitter API responses, Twitter archives and Bluesky Jetstream events."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from recsys.io.tables import jetstream
from recsys.io.tables.json_reader import JsonRecord, get_object
from recsys.io.tables.lines import NOT_A_POST, SkipCounts

ARCHIVE_TWEETS_PATTERN = re.compile(r"tweets?(-part\d+)?\.js|tweets\.csv")
ARCHIVE_MARKER_FILES = ("account.js", "tweet_index.js")
RETWEETED_ID = "retweeted_status.id_str"

# The keys that hold the tweets in API v2, v1.1 standard search, premium search and an archive.
_ENVELOPE_KEYS = ("data", "statuses", "results", "tweet")
_CONTROL_MESSAGE_KEYS = frozenset(
    {"delete", "disconnect", "limit", "scrub_geo", "status_withheld", "user_withheld", "warning"}
    | {"connection_issue", "detail", "errors", "meta", "status", "title", "type", "__twarc"}
)
# Fields that hold a more complete `id` or `text`.
EXTENDED_FIELDS = frozenset(
    {"id_str", "full_text", "extended_tweet", "retweeted_status", "note_tweet", "referenced_tweets"}
)
# These are most of a tweet's size. Keeping them in memory until the batch is full would be slow.
_DROPPED_FIELDS = frozenset(
    {*EXTENDED_FIELDS, "user", "author", "entities", "extended_entities", "quoted_status", "place"}
)


def iter_posts(records: Iterable[JsonRecord], skipped: SkipCounts) -> Iterator[JsonRecord]:
    """Yield flat rows with `id`, `created_at` and the full `text`.

    Control messages are counted in `skipped`. A record in an unknown format is yielded unchanged.
    """
    for record in records:
        if "text" in record and EXTENDED_FIELDS.isdisjoint(record):
            yield record
        elif posts := _unwrap_envelope(record):
            yield from posts
        else:
            skipped[NOT_A_POST, 0] += 1


def expand_tweet(tweet: JsonRecord, included_tweets: Mapping[str, JsonRecord] = {}) -> JsonRecord:
    """Return `tweet` with its exact id and its full text, and without its large nested fields.

    A retweet gets the text of its original, since its own is truncated. `included_tweets` holds
    the referenced tweets of an API v2 response, by id.
    """
    if EXTENDED_FIELDS.isdisjoint(tweet):
        return tweet
    original = get_object(tweet, "retweeted_status")
    if "referenced_tweets" in tweet:
        for reference in _list_objects(tweet["referenced_tweets"]):
            if reference.get("type") == "retweeted":
                original = included_tweets.get(str(reference.get("id")), reference)
    row = {key: value for key, value in tweet.items() if key not in _DROPPED_FIELDS}
    if tweet.get("id_str"):  # JavaScript rounds the numeric `id`
        row["id"] = tweet["id_str"]
    row["text"] = (original and _get_full_text(original)) or _get_full_text(tweet)
    return row


def _unwrap_envelope(record: JsonRecord) -> Sequence[JsonRecord]:
    if jetstream.is_event(record):
        return jetstream.extract_posts(record)
    if "text" not in record and "full_text" not in record:
        for key in _ENVELOPE_KEYS:
            payload = record.get(key)
            if isinstance(payload, dict | list):
                includes = _list_objects(get_object(record, "includes").get("tweets"))
                included_tweets = {str(tweet.get("id")): tweet for tweet in includes}
                return [expand_tweet(tweet, included_tweets) for tweet in _list_objects(payload)]
    return [] if record.keys() <= _CONTROL_MESSAGE_KEYS else [_flatten_tweet(record)]


def _flatten_tweet(tweet: JsonRecord) -> JsonRecord:
    """Return `expand_tweet(tweet)`, with the id of a v1.1 retweet's original as `RETWEETED_ID`."""
    row = expand_tweet(tweet)
    if original := get_object(tweet, "retweeted_status"):
        row[RETWEETED_ID] = original.get("id_str") or original.get("id")
    return row


def _get_full_text(tweet: JsonRecord) -> Any:
    return (
        get_object(tweet, "note_tweet").get("text")
        or get_object(tweet, "extended_tweet").get("full_text")
        or tweet.get("full_text")
        or tweet.get("text")
    )


def _list_objects(value: Any) -> list[JsonRecord]:
    elements = value if isinstance(value, list) else [value]
    return [element for element in elements if isinstance(element, dict)]
