"""Reads one table of a dataset in process, without Ray."""

from collections import Counter

import pyarrow as pa

from recsys.io.dataset import open_dataset
from recsys.io.loaded_rows import replace_time_columns


def read_table(directory, name, batch_size=20_000):
    """Return the columns as lists, with epoch seconds, and the skip counts by (reason, line)."""
    table = open_dataset(directory).get_table(name)
    skipped = Counter()
    batches = [
        replace_time_columns(batch, table.parse_time_columns(batch, path))
        for path in table.files
        for batch in table.iter_batches(path, skipped, batch_size)
    ]
    columns = pa.concat_tables(batches).to_pydict() if batches else {}
    return columns, dict(skipped)
