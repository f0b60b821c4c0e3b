"""Maps the columns of a file to the roles of a table, such as `user_id` and `timestamp`."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from recsys.data.shop import TEXT_SEPARATOR
from recsys.errors import DataError
from recsys.io.tables import cells
from recsys.io.tables.cells import normalize_column_name, to_match_key
from recsys.io.tables.embedding_cells import EMBEDDING_ROLE, pack_embeddings
from recsys.io.tables.filters import ValuesByColumn
from recsys.io.tables.reader import ColumnBatch

ATTRIBUTE_PREFIX = "attribute:"
MAX_ATTRIBUTES = 200
EVENT_TIME_ROLES = ("created_at", "timestamp")
TIME_ROLES = (*EVENT_TIME_ROLES, "available_from", "available_until")
QUANTITY_ROLE = "quantity"  # used only to distinguish returns from purchases

# Columns of flattened tweets that take precedence, row by row, over the standard column.
_PREFERRED_NAMES = {"id": ("id_str",), "text": ("extended_tweet.full_text", "full_text")}
# By table: names to try if a file lacks the standard name, as in tweets.csv or snscrape's output.
_FALLBACK_NAMES: dict[str, dict[str, tuple[str, ...]]] = {
    "posts": {"created_at": ("timestamp", "date"), "id": ("tweet_id",), "text": ("rawContent",)},
    "interactions": {
        QUANTITY_ROLE: (
            *("qty", "lineitem quantity", "数量", "個数", "購入数", "注文数", "item quantity"),
            *("order quantity", "quantity ordered", "qty ordered", "quantity purchased"),
        )
    },
}
_ROW_INDEX_NAMES = ("__index_level_0__", "Unnamed: 0")  # written by pandas


@dataclass(frozen=True)
class TableSchema:
    """The columns that a table reads.

    Attributes:
        name: The table's name, such as `posts`.
        columns: The names of each role's columns in the files.
        required: The roles whose columns every file must have.
        attributes: The attribute columns, or None for every column that has no role.
        only: See `RowFilters`.
        without: See `RowFilters`.
        guests: See `RowFilters`.
    """

    name: str
    columns: Mapping[str, tuple[str, ...]]
    required: tuple[str, ...] = ()
    attributes: tuple[str, ...] | None = ()
    only: ValuesByColumn = field(default_factory=dict)
    without: ValuesByColumn = field(default_factory=dict)
    guests: tuple[str, ...] | None = None

    def format_config_hint(self, pairs: str) -> str:
        """Format `key: value` pairs as this table's dataset.yaml line, for an error message."""
        return f"`{self.name}: {{{pairs}}}` in dataset.yaml"

    def locate_required_columns(self, names: Sequence[str]) -> list[int]:
        """Return each required column's index in `names`, or -1. The time column comes first."""
        indices = []
        for role in sorted(self.required, key=lambda role: role not in EVENT_TIME_ROLES):
            for name in self._get_role_columns(role, names):
                matches = self._find_columns(name, names)
                indices.append(names.index(matches[-1]) if matches else -1)
        return indices

    def select_role_columns(self, file_names: Iterable[str]) -> list[str]:
        """Return the columns among `file_names` that a role, an attribute or a filter names.

        Raises:
            DataError: If a required column is missing, or there are too many attributes.
        """
        names = [name for name in file_names if name.strip() and name not in _ROW_INDEX_NAMES]
        listed_by_key = {
            "attributes": self.attributes or (),
            "only": self.only,
            "without": [name for name, values in self.without.items() if values],
        }
        required_by_key = {role: self._get_role_columns(role, names) for role in self.required}
        key_by_missing_name = {
            name: key
            for key, required_names in (required_by_key | listed_by_key).items()
            for name in required_names
            if not self._find_columns(name, names)
        }
        if key_by_missing_name:
            pairs = ", ".join(f"{key}: NAME" for key in dict.fromkeys(key_by_missing_name.values()))
            alternative = ""
            if self.name == "items" and "text" in key_by_missing_name.values():
                alternative = ", or `text: []` if the items have no text"
            raise DataError(
                f"no column {' or '.join(map(repr, key_by_missing_name))} among "
                f"{[name[:40] for name in names[:80]]}; set the column's name with "
                f"{self.format_config_hint(pairs)}{alternative}"
            )
        if self.attributes is not None:
            role_names = (self._get_role_columns(role, names) for role in self.columns)
            used_names = chain(*role_names, *listed_by_key.values())
            matches = (match for name in used_names for match in self._find_columns(name, names))
            return list(dict.fromkeys(matches))
        if len(names) > MAX_ATTRIBUTES + len(self.columns):
            raise DataError(
                f"{len(names):,} columns exceed the limit of {MAX_ATTRIBUTES} attributes; select "
                f"columns with {self.format_config_hint('attributes: [NAME, …]')}"
            )
        return names

    def map_columns_to_roles(self, batch: ColumnBatch) -> dict[str, pa.ChunkedArray]:
        """Return a column for each role, and a column `attribute:NAME` for each attribute.

        Values are trimmed strings, or null if blank. Typed timestamps keep their type, and
        embeddings are packed.
        """
        columns = {
            role: self._read_role(batch, role) for role in self.columns if role != QUANTITY_ROLE
        }
        role_names = {
            match
            for name in chain(*self.columns.values())
            for match in self._find_columns(name, batch)
        }
        attributes = batch.keys() - role_names if self.attributes is None else self.attributes
        for name in sorted(set(map(normalize_column_name, attributes))):
            columns[ATTRIBUTE_PREFIX + name] = cells.nullify_missing(self._read_text(batch, name))
        return columns

    def _read_role(self, batch: ColumnBatch, role: str) -> pa.ChunkedArray:
        names = self._get_role_columns(role, batch) or ("",)  # "" matches no column
        if role in TIME_ROLES and len(names) == 1:
            return cells.nullify_zero_times(self._read_column(batch, names[0]))
        if role == EMBEDDING_ROLE:
            return self._read_embeddings(batch, names[0])
        if role == "price":
            return self._read_column(batch, names[0], is_price=True)
        first, *rest = (self._read_text(batch, name) for name in names)
        if role == "text":
            return pc.binary_join_element_wise(
                first, *rest, TEXT_SEPARATOR, null_handling="replace"
            )
        if role in TIME_ROLES:  # a date column and a time-of-day column
            dates = cells.nullify_zero_times(first)
            return pc.coalesce(pc.binary_join_element_wise(dates, *rest, " "), dates)
        values = cells.nullify_missing(first)
        return cells.normalize_ids(values, names[0]) if role.endswith("id") else values

    def _read_embeddings(self, batch: ColumnBatch, name: str) -> pa.ChunkedArray:
        item_ids = self._read_role(batch, "item_id")
        columns = [
            pack_embeddings(batch[match], item_ids, match)
            for match in self._find_columns(name, batch)
        ]
        return pc.coalesce(*columns, pa.nulls(len(item_ids), pa.large_string()))

    def _read_text(self, batch: ColumnBatch, name: str) -> pa.ChunkedArray:
        return self._read_column(batch, name).cast(pa.string())

    def _read_column(
        self, batch: ColumnBatch, name: str, is_price: bool = False
    ) -> pa.ChunkedArray:
        """Merge the columns that match `name`, since each JSON row may spell it differently."""
        columns = [
            cells.normalize_values(
                cells.format_typed_prices(batch[match]) if is_price else batch[match]
            )
            for match in self._find_columns(name, batch)
        ]
        if not columns:
            row_count = len(next(iter(batch.values())))
            return pa.chunked_array([pa.nulls(row_count, pa.string())])
        if len(columns) == 1:
            return columns[0]
        merged = pc.coalesce(*columns)
        may_differ = self.name == "posts" and name in _PREFERRED_NAMES
        if not may_differ and any(pc.any(pc.not_equal(part, merged)).as_py() for part in columns):
            raise DataError(f"more than one column is named {name!r}")
        return merged

    def _get_role_columns(self, role: str, names: Collection[str]) -> tuple[str, ...]:
        """Return the names of the role's columns for a file that has the columns `names`.

        A posts table may mix formats, so a file without the configured names uses the standard one.
        """
        configured_names = self.columns[role]
        if (
            self.name == "posts"
            and configured_names
            and self._find_columns(role, names)
            and not any(self._find_columns(name, names) for name in configured_names)
        ):
            return (role,)
        return configured_names

    def _find_columns(self, name: str, names: Collection[str]) -> list[str]:
        """Return the entries of `names` that hold the column `name`, in order of precedence."""
        preferred_names = _PREFERRED_NAMES.get(name, ()) if self.name == "posts" else ()
        matches = [
            match
            for candidate in (*preferred_names, name)
            for match in _match_name(candidate, names)
        ]
        if matches:
            return matches
        for fallback_name in _FALLBACK_NAMES.get(self.name, {}).get(name, ()):
            if matches := _match_name(fallback_name, names):
                return matches
        return []


def _match_name(name: str, candidates: Collection[str]) -> list[str]:
    """Return the `candidates` that equal `name` apart from case, or else from separators too."""
    loose_matches = [
        candidate
        for candidate in candidates
        if name and to_match_key(candidate) == to_match_key(name)
    ]
    close_matches = [
        candidate
        for candidate in loose_matches
        if normalize_column_name(candidate) == normalize_column_name(name)
    ]
    return close_matches or loose_matches
