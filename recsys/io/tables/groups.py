"""Values that an export writes once for a group of rows, such as the status of an order's lines."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.io.tables.cells import to_match_key

MIN_GROUP_COUNT = 5  # with fewer groups, one value in each may be a coincidence

_ORDER_ID_NAMES = (
    *("orderid", "ordernumber", "orderno", "order#", "ordername", "order"),
    *("注文番号", "注文id", "受注番号", "受注id", "伝票番号"),
    *("invoiceno", "invoicenumber", "invoiceid", "invoice", "transactionid", "receiptid"),
)
# By table: Shopify's group column, and the prefixes of other columns that identify its exports.
_SHOPIFY_GROUPS = {
    "interactions": ("name", ("lineitem", "financialstatus")),
    "items": ("handle", ("variant", "option1")),
}


def find_group_column(table_name: str, names: Collection[str]) -> str | None:
    """Return the column that identifies an order's lines or a product's variants, if any."""
    name_by_bare_name = {to_match_key(name): name for name in names}
    candidates = list(_ORDER_ID_NAMES) if table_name == "interactions" else []
    if table_name in _SHOPIFY_GROUPS:
        shopify_name, prefixes = _SHOPIFY_GROUPS[table_name]
        if any(name.startswith(prefixes) for name in name_by_bare_name):
            candidates.append(shopify_name)
    return next((name_by_bare_name[n] for n in candidates if n in name_by_bare_name), None)


def fill_group_values(
    name: str, column: pa.ChunkedArray, group_ids: pa.ChunkedArray, is_status: bool
) -> pa.ChunkedArray:
    """Fill blank cells with their group's value, if the column describes groups and not rows.

    It does if every group has exactly one value. A status also does if no group has a value
    after a blank first row, which would show that a blank is a row's own status.

    Args:
        name: The column's name.
        column: Strings, with `""` or null for a blank.
        group_ids: Each row's group, or null if it has none.
        is_status: Whether the column is known to be a status, or a field of Shopify's orders.
    """
    has_value = pc.not_equal(column, "").fill_null(False).to_numpy()
    if has_value.all() or not has_value.any() or to_match_key(name).startswith(("line", "item")):
        return column

    grouped_rows = np.flatnonzero(pc.is_valid(group_ids).to_numpy())
    groups = group_ids.drop_null().combine_chunks().dictionary_encode().indices.to_numpy()
    has_value = has_value[grouped_rows]
    first_indices = np.unique(groups, return_index=True)[1]
    value_counts = np.bincount(groups[has_value], minlength=len(first_indices))
    source_rows = grouped_rows[first_indices]
    if len(value_counts) >= MIN_GROUP_COUNT and (value_counts == 1).all():
        source_rows[groups[has_value]] = grouped_rows[has_value]
    elif not is_status or value_counts[~has_value[first_indices]].any():
        return column

    row_indices = np.arange(len(column))
    row_indices[grouped_rows[~has_value]] = source_rows[groups[~has_value]]
    return column.take(row_indices)
