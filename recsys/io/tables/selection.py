"""Applies a table's row filters: those of dataset.yaml, and the defaults of `column_rules`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Self

import pyarrow as pa
import pyarrow.compute as pc

from recsys.io.tables import cells, column_rules, groups
from recsys.io.tables.filters import RowFilters, RowMask, match_values
from recsys.io.tables.lines import SkipCounts
from recsys.io.tables.reader import ColumnBatch
from recsys.io.tables.schema import QUANTITY_ROLE, TIME_ROLES, TableSchema

# Prefixes of the columns that `convert_batch` adds and `filter_rows` removes.
_VALUE_PREFIX = "filter:"
_RULE_PREFIX = "rule:"
_GROUP_PREFIX = "group:"

_RETURN_PATTERN = r"^(?:[-−▲].*\d|[0.,]+$)"


@dataclass(frozen=True)
class FilteredSchema(TableSchema):
    """A schema with its row filters. The columns of `inherited_filters` may be absent."""

    inherited_filters: RowFilters = field(default_factory=RowFilters, repr=False)

    @cached_property
    def row_filters(self) -> RowFilters:
        """The filters of dataset.yaml, merged with the inherited ones."""
        read_names = chain(*self.columns.values(), self.attributes or ())
        own_filters = RowFilters(
            only=self.only,
            without=self.without,
            guests=self.guests,
            quantity=self.columns[QUANTITY_ROLE] if QUANTITY_ROLE in self.required else None,
            exempt_columns=tuple(
                name
                for name in read_names
                if name not in TIME_ROLES and column_rules.find_rule(self.name, name)
            ),
            ignored_roles=tuple(role for role, names in self.columns.items() if not names),
        )
        return own_filters.merge_defaults(self.inherited_filters)

    def with_row_filters(self, filters: RowFilters) -> Self:
        """Return a copy that also applies `filters`, except to columns that it filters itself.

        A row or file that lacks a column of `filters` is kept.
        """
        return replace(self, inherited_filters=self.inherited_filters.merge_defaults(filters))

    def find_filter_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns among `names` that the filters read."""
        configured = (*self.row_filters.list_value_columns(), *self._list_quantity_names())
        selected_names = [match for name in configured for match in self._find_columns(name, names)]
        selected_names += self._find_rule_columns(names)
        if group_name := self._find_group_column(names):
            selected_names.append(group_name)
        return list(dict.fromkeys(selected_names))

    def select_columns(self, names: Iterable[str]) -> list[str]:
        """Return the columns to read from a file, for its roles, attributes and filters."""
        names = list(names)
        return list(
            dict.fromkeys([*self.select_role_columns(names), *self.find_filter_columns(names)])
        )

    def convert_batch(self, batch: ColumnBatch) -> pa.Table:
        """Return `map_columns_to_roles(batch)` plus the columns that `filter_rows` needs."""
        columns = self.map_columns_to_roles(batch)
        for name in self.row_filters.list_value_columns():
            if self._find_columns(name, batch):
                columns[_VALUE_PREFIX + name] = self._read_filter_values(batch, name)
        for name in self._find_rule_columns(batch):
            columns[_RULE_PREFIX + name] = cells.normalize_values(batch[name]).cast(pa.string())
        if group_name := self._find_group_column(batch):
            group_ids = cells.nullify_missing(
                cells.normalize_values(batch[group_name]).cast(pa.string())
            )
            columns[_GROUP_PREFIX + group_name] = group_ids
        if quantity_names := self._list_quantity_names():
            columns[QUANTITY_ROLE] = pc.coalesce(
                *(self._read_text(batch, name) for name in quantity_names)
            )
        return pa.table(columns)

    def filter_rows(self, rows: pa.Table, skipped: SkipCounts) -> pa.Table:
        """Return the rows that pass the filters, and add the others to `skipped` by reason.

        Args:
            rows: Results of `convert_batch`. An order's lines must all be in one call.
            skipped: Counter to update.

        Raises:
            DataError: If a column that dataset.yaml does not name has an ambiguous value.
        """
        filters = self.row_filters
        value_columns = self._get_filled_columns(rows, _VALUE_PREFIX)
        rule_columns = self._get_filled_columns(rows, _RULE_PREFIX)
        mask = RowMask(len(rows), skipped)
        for key, values_by_column in (("only", filters.only), ("without", filters.without)):
            for name, values in values_by_column.items():
                if name in value_columns:
                    is_listed = match_values(value_columns[name], values)
                    is_dropped = pc.invert(is_listed) if key == "only" else is_listed
                    mask.drop_rows(f"by {key}: {name}", is_dropped)
        if QUANTITY_ROLE in rows.column_names:
            mask.drop_rows(
                "a return", pc.match_substring_regex(rows[QUANTITY_ROLE], _RETURN_PATTERN)
            )
        if filters.guests:
            mask.drop_rows("a guest", pc.is_in(rows["user_id"], pa.array(filters.guests)))
        for name, column in rule_columns.items():
            rule = column_rules.find_rule(self.name, name)
            if rule and rule.dropped:
                is_dropped = column_rules.match_dropped_rows(rule, column)
                mask.drop_rows(
                    f"cancelled or refunded: {cells.normalize_column_name(name)}", is_dropped
                )

        kept_columns = {name: column.filter(mask.is_kept) for name, column in rule_columns.items()}
        column_rules.validate_columns(self.name, kept_columns, self.format_config_hint)
        prefixes = (_VALUE_PREFIX, _RULE_PREFIX, _GROUP_PREFIX, QUANTITY_ROLE)
        output_names = [name for name in rows.column_names if not name.startswith(prefixes)]
        return rows.select(output_names).filter(mask.is_kept)

    def _list_quantity_names(self) -> tuple[str, ...]:
        """Return the names of the quantity column, in order of precedence."""
        configured = self.row_filters.quantity
        if self.name != "interactions" or configured == ():
            return ()
        if QUANTITY_ROLE in self.required:
            return self.columns[QUANTITY_ROLE]
        return (*(configured or ()), QUANTITY_ROLE)

    def _find_rule_columns(self, names: Collection[str]) -> list[str]:
        """Return the columns that have a rule and that dataset.yaml does not configure."""
        filters = self.row_filters
        selected_names = []
        for name in names:
            rule = column_rules.find_rule(self.name, name)
            if rule is None or filters.is_configured(name):
                continue
            if cells.to_match_key(name) in map(cells.to_match_key, self.columns):
                continue
            if rule.role and (
                rule.role in (*self.required, *filters.ignored_roles)
                or self._find_columns(rule.role, names)
            ):
                continue
            selected_names.append(name)
        return selected_names

    def _find_group_column(self, names: Collection[str]) -> str | None:
        if self.row_filters.list_value_columns() or self._find_rule_columns(names):
            return groups.find_group_column(self.name, names)
        return None

    def _read_filter_values(self, batch: ColumnBatch, name: str) -> pa.ChunkedArray:
        """Return `""` for a blank, and null where a JSON row lacks an inherited filter's field."""
        values = self._read_text(batch, name).fill_null("")
        sources = [batch[match] for match in self._find_columns(name, batch)]
        if name in self.only or name in self.without or isinstance(sources[0], pa.Array):
            return values
        is_absent = [all(cell is None for cell in row) for row in zip(*sources, strict=True)]
        return pc.if_else(pa.array(is_absent, pa.bool_()), None, values)

    def _get_filled_columns(self, rows: pa.Table, prefix: str) -> Mapping[str, pa.ChunkedArray]:
        """Return the columns with `prefix`, with each group's value on all of its rows."""
        columns = _select_prefixed(rows, prefix)
        for group_name, group_ids in _select_prefixed(rows, _GROUP_PREFIX).items():
            is_shopify_order = cells.to_match_key(group_name) == "name"
            for name, column in columns.items():
                is_status = is_shopify_order or bool(column_rules.find_rule(self.name, name))
                # A blank title is how a filter selects a product's variants.
                if is_status or self.name == "interactions":
                    columns[name] = groups.fill_group_values(name, column, group_ids, is_status)
        return columns


def _select_prefixed(rows: pa.Table, prefix: str) -> dict[str, pa.ChunkedArray]:
    names = (name for name in rows.column_names if name.startswith(prefix))
    return {name.removeprefix(prefix): rows[name] for name in names}
