"""The dataset.yaml settings that select a table's rows, and the mask that applies them."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from recsys.io.tables.cells import to_match_key
from recsys.io.tables.lines import SkipCounts

type ValuesByColumn = Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class RowFilters:
    """The row filters of one table. Runs store it as JSON, so the field names are stored names.

    Attributes:
        only: Values to keep, by column. `""` is a blank.
        without: Values to drop, by column. No values means that the column is ignored.
        guests: User ids to drop, or None if dataset.yaml has no `guests`.
        quantity: The quantity column, `()` to ignore it, or None for the default names.
        exempt_columns: Columns that have a role or are attributes, so no status rule applies.
        ignored_roles: Roles that dataset.yaml sets to `[]`.
    """

    only: ValuesByColumn = field(default_factory=dict)
    without: ValuesByColumn = field(default_factory=dict)
    guests: tuple[str, ...] | None = None
    quantity: tuple[str, ...] | None = None
    exempt_columns: tuple[str, ...] = ()
    ignored_roles: tuple[str, ...] = ()

    def merge_defaults(self, defaults: "RowFilters") -> "RowFilters":
        """Return these filters plus those of `defaults` that concern other columns."""
        own_names = {to_match_key(name) for name in (*self.only, *self.without)}

        def merge_values(own: ValuesByColumn, inherited: ValuesByColumn) -> ValuesByColumn:
            other_names = [name for name in inherited if to_match_key(name) not in own_names]
            return {**own, **{name: inherited[name] for name in other_names}}

        return RowFilters(
            only=merge_values(self.only, defaults.only),
            without=merge_values(self.without, defaults.without),
            guests=defaults.guests if self.guests is None else self.guests,
            quantity=defaults.quantity if self.quantity is None else self.quantity,
            exempt_columns=tuple(sorted({*self.exempt_columns, *defaults.exempt_columns})),
            ignored_roles=tuple(sorted({*self.ignored_roles, *defaults.ignored_roles})),
        )

    def list_value_columns(self) -> list[str]:
        """Return the columns whose values `only` and `without` test."""
        without_names = [name for name, values in self.without.items() if values]
        return list(dict.fromkeys([*self.only, *without_names]))

    def is_configured(self, name: str) -> bool:
        """Return whether dataset.yaml configures the column `name`."""
        configured_names = (*self.only, *self.without, *self.exempt_columns)
        return to_match_key(name) in map(to_match_key, configured_names)


class RowMask:
    """A mask of the rows that are kept. Each dropped row is counted once, for its first reason."""

    def __init__(self, row_count: int, skipped: SkipCounts) -> None:
        self.is_kept = pa.repeat(True, row_count)
        self._skipped = skipped

    def drop_rows(self, reason: str, is_dropped: pa.ChunkedArray) -> None:
        """Drop the rows where `is_dropped` is true. Null keeps a row."""
        is_newly_dropped = pc.and_(self.is_kept, is_dropped.fill_null(False))
        if dropped_count := pc.sum(is_newly_dropped).as_py():
            self._skipped[reason, 0] += dropped_count
            self.is_kept = pc.xor(self.is_kept, is_newly_dropped)


def match_values(column: pa.ChunkedArray, values: tuple[str, ...]) -> pa.ChunkedArray:
    """Return whether each cell is among `values`, ignoring case. Null cells give null."""
    is_listed = pc.is_in(pc.utf8_lower(column), pc.utf8_lower(pa.array(values, pa.string())))
    return pc.if_else(pc.is_valid(column), is_listed, None)
