"""Drops the posts that are deleted by a notice in any file of their table."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace

import numpy as np
import pyarrow as pa

from recsys.arrays import Array, Bools, Ints
from recsys.io.tables.jetstream import parse_microseconds
from recsys.io.tables.lines import SkipCounts
from recsys.io.tables.notices import NOTICE_SCHEMA, hash_id, may_have_notices, read_notices
from recsys.io.tables.social_formats import RETWEETED_ID
from recsys.io.tables.table import BATCH_ROWS, TableSource
from recsys.paths.storage_path import StoragePath, map_concurrently

DELETED_POST = "deleted post"
DELETED_ORIGINAL = "retweet of a deleted post"
DELETED_ACCOUNT = "deleted or inactive account"
# Extra roles for the collectors' own columns, which dataset.yaml may ignore or map differently.
_NOTICE_ROLES = {"notice_key": ("id",), "notice_rt": (RETWEETED_ID,), "notice_us": ("time_us",)}


@dataclass(frozen=True, eq=False)
class DeletionIndex:
    """The posts and accounts whose latest notice is a deletion."""

    keys: Array  # (count,) sorted results of `hash_id`
    times_us: Ints  # (count,) the time of each key's latest notice

    @classmethod
    def from_notices(cls, tables: Iterable[pa.Table]) -> "DeletionIndex":
        """Merge `NOTICE_SCHEMA` tables. A deletion wins a tie, so order is irrelevant."""
        notices = pa.concat_tables([NOTICE_SCHEMA.empty_table(), *tables])
        notices = notices.sort_by([(name, "descending") for name in NOTICE_SCHEMA.names])
        keys, latest_indices = np.unique(notices["key"].to_numpy(), return_index=True)
        is_deleted = notices["is_deleted"].to_numpy()[latest_indices]
        return cls(keys[is_deleted], notices["time_us"].to_numpy()[latest_indices][is_deleted])

    def filter_table_source(self, table: TableSource) -> TableSource:
        """Return a table that reads like `table`, but counts deleted posts as skipped."""
        if table.name != "posts" or self.keys.size == 0:
            return table
        options = {option.name: getattr(table, option.name) for option in fields(table)}
        return _DeletionFilteredSource(**options, deletions=self)

    def match_ids(self, ids: Sequence[str | None], received_us: Ints) -> Bools:
        """Return, for each id, whether it is deleted at or after its time in `received_us`."""
        has_id = np.fromiter(map(bool, ids), bool, len(ids))
        keys = np.fromiter(map(hash_id, filter(None, ids)), np.uint64)
        indices = np.searchsorted(self.keys, keys).clip(max=self.keys.size - 1)
        is_deleted = np.zeros(len(ids), bool)
        is_deleted[has_id] = (self.keys[indices] == keys) & (
            self.times_us[indices] >= received_us[has_id]
        )
        return is_deleted


@dataclass(frozen=True, kw_only=True)
class _DeletionFilteredSource(TableSource):
    deletions: DeletionIndex = field(repr=False)

    def iter_batches(
        self, path: StoragePath, skipped: SkipCounts, batch_size: int = BATCH_ROWS
    ) -> Iterator[pa.Table]:
        extended = replace(self, columns={**self.columns, **_NOTICE_ROLES})
        for batch in TableSource.iter_batches(extended, path, skipped, batch_size):
            post_ids, original_ids, times = (batch[role].to_pylist() for role in _NOTICE_ROLES)
            received_us = np.array([parse_microseconds(time) or 0 for time in times], np.int64)
            ids_by_reason = {
                DELETED_POST: post_ids,
                DELETED_ORIGINAL: original_ids,
                DELETED_ACCOUNT: [id_ and id_.rpartition("/")[0] for id_ in post_ids],
            }
            is_kept = np.ones(len(batch), bool)
            for reason, ids in ids_by_reason.items():
                is_deleted = is_kept & self.deletions.match_ids(ids, received_us)
                if is_deleted.any():
                    skipped[reason, 0] += int(is_deleted.sum())
                    is_kept &= ~is_deleted
            yield batch.drop_columns(list(_NOTICE_ROLES)).filter(is_kept)


def read_deletions(tables: Iterable[TableSource]) -> DeletionIndex:
    """Scan every file of the posts tables among `tables` for notices."""
    sources = [
        (path, table.get_encoding(path))
        for table in tables
        if table.name == "posts"
        for path in filter(may_have_notices, table.files)
    ]
    return DeletionIndex.from_notices(
        map_concurrently(lambda source: read_notices(*source), sources)
    )
