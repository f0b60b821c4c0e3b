"""Finds the notices in a file of posts that delete a post or change an account's status."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import DataError, InputError
from recsys.io.tables import formats, jetstream
from recsys.io.tables.json_reader import NUMBERS_AS_STRINGS, JsonRecord, get_object
from recsys.io.tables.lines import MAX_RECORD_LENGTH
from recsys.io.tables.reader import read_json_records
from recsys.paths.storage_path import READ_BLOCK_BYTES, StoragePath

# `key` is the hash of a post's or an account's id, so that a stored notice names no author.
# `is_deleted` is false where an account is reactivated.
NOTICE_SCHEMA = pa.schema({"key": pa.uint64(), "time_us": pa.int64(), "is_deleted": pa.bool_()})
# For a notice that applies whenever its post was received. A tweet's id is never reused.
MAX_TIME_US = 2**63 - 1
# Other inactive statuses, such as `throttled`, do not hide an account's posts.
_HIDDEN_STATUSES = ("deleted", "deactivated", "takendown", "suspended", None)
_NOTICE_PATTERN = '"(?:delete|status_withheld|account)"'
_DECODER = json.JSONDecoder(strict=False, **NUMBERS_AS_STRINGS)


def hash_id(value: str) -> int:
    """Return a 64-bit hash of a post's or an account's id."""
    return int.from_bytes(blake2b(value.encode(errors="replace"), digest_size=8).digest())


def may_have_notices(path: StoragePath) -> bool:
    return formats.detect_format(path) in (*formats.JSON_SUFFIXES, formats.TEXT_SUFFIX)


def read_notices(path: StoragePath, encoding: str) -> pa.Table:
    """Return the notices of a file that `may_have_notices`, as `NOTICE_SCHEMA` rows in order.

    Raises:
        DataError: If the file can't be read or decompressed.
    """
    if encoding in ("utf-8", "utf-8-sig"):
        # Only the full parser handles a JSON document, a damaged line or a truncated file.
        with suppress(ValueError, RecursionError, *formats.READ_ERRORS):
            return _collect_notices(_parse_matching_lines(path))
    try:
        return _collect_notices(_parse_all_records(path, encoding))
    except formats.READ_ERRORS as error:
        raise DataError(f"{path}: {error}") from None


def _parse_matching_lines(path: StoragePath) -> Iterator[JsonRecord]:
    """Parse only the lines that match `_NOTICE_PATTERN`. The search releases the GIL.

    Raises:
        ValueError: If such a line is not one JSON object, or a line exceeds `MAX_RECORD_LENGTH`.
    """
    with formats.open_decompressed(path) as stream:
        remainder = b""
        while block := stream.read(READ_BLOCK_BYTES):
            lines, _, remainder = (remainder + block).rpartition(b"\n")
            if len(remainder) > MAX_RECORD_LENGTH:
                raise ValueError(f"a line exceeds {MAX_RECORD_LENGTH} bytes")
            yield from _parse_block(lines)
        yield from _parse_block(remainder)


def _parse_block(block: bytes) -> Iterator[JsonRecord]:
    blocks = pa.array([block], pa.binary())
    blocks = blocks.filter(pc.match_substring_regex(blocks, _NOTICE_PATTERN))
    lines = pc.split_pattern(blocks, "\n").flatten()
    for line in lines.filter(pc.match_substring_regex(lines, _NOTICE_PATTERN)).to_pylist():
        record = _DECODER.decode(line.decode("utf-8-sig"))
        if not isinstance(record, dict):
            raise ValueError("a line is not a JSON object")
        yield record


def _parse_all_records(path: StoragePath, encoding: str) -> Iterator[JsonRecord]:
    # Reading the posts stops at the same invalid content, and reports it.
    with suppress(InputError, UnicodeError):
        yield from read_json_records(path, encoding, Counter())


def _collect_notices(records: Iterable[JsonRecord]) -> pa.Table:
    notices = filter(None, map(_parse_notice, records))
    rows = [(hash_id(id_), time_us, is_deleted) for id_, time_us, is_deleted in notices]
    return pa.Table.from_struct_array(pa.array(rows, pa.struct(NOTICE_SCHEMA)))


def _parse_notice(record: JsonRecord) -> tuple[str, int, bool] | None:
    """Return `(id, time_us, is_deleted)`, or None if `record` is not a notice."""
    if not jetstream.is_event(record):
        deleted_tweet = get_object(get_object(record, "delete"), "status")
        tweet = deleted_tweet or get_object(record, "status_withheld")
        tweet_id = tweet.get("id_str") or tweet.get("id")
        return (str(tweet_id), MAX_TIME_US, True) if tweet_id else None

    time_us = jetstream.parse_microseconds(record["time_us"]) or MAX_TIME_US
    if post_id := jetstream.get_post_id(record, "delete"):
        return post_id, time_us, True
    account = get_object(record, "account")
    if account.get("active") is True:
        return str(record["did"]), time_us, False
    if account.get("active") is False and account.get("status") in _HIDDEN_STATUSES:
        return str(record["did"]), time_us, True
    return None
