"""A run's row filters, applied to the tables that `feed` and the server read."""

from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.io.tables import RowFilters, SkipCounts, TableSource

_ROW_INDEX = "\0index"  # no file has a column of this name


def apply_run_filters(table: TableSource, filters: RowFilters) -> TableSource:
    """Return a table that selects rows by its own dataset.yaml and by the run's `filters`."""
    table = table.with_row_filters(filters)
    if table.name != "items":
        return table
    return _LiveItemsTable(**{field.name: getattr(table, field.name) for field in fields(table)})


@dataclass(frozen=True)
class _LiveItemsTable(TableSource):
    """An items table whose filtered listings replace the served ones and are then dropped.

    Dropping such a row would keep an item on sale that a sweep of the same file wouldn't have.
    It is forwarded as a free listing instead, which the server drops as a sweep does.
    """

    def filter_rows(self, rows: pa.Table, skipped: SkipCounts) -> pa.Table:
        indices = np.arange(len(rows))
        kept = super().filter_rows(rows.append_column(_ROW_INDEX, [indices]), skipped.copy())
        if len(kept) == len(rows):
            return kept.drop_columns(_ROW_INDEX)
        is_kept = np.isin(indices, kept[_ROW_INDEX])
        starts = rows["available_from"].cast(pa.string()).fill_null("")
        keys = pc.binary_join_element_wise(starts, rows["item_id"], " ")
        # A filter may choose among several rows of one listing, such as a product's variants.
        is_first = np.isin(indices, np.unique(keys.fill_null("").to_numpy(), return_index=True)[1])
        is_replaced = pc.or_(pc.is_in(keys, keys.filter(is_kept)), pc.is_null(keys)).to_numpy()
        is_forwarded = is_kept | (is_first & ~is_replaced)
        if dropped_count := int((~is_forwarded).sum()):
            skipped["by only or without", 0] += dropped_count
        rows = rows.select(kept.drop_columns(_ROW_INDEX).column_names)
        prices = pc.if_else(is_kept, rows["price"], "0")
        return rows.drop_columns("price").append_column("price", prices).filter(is_forwarded)
