"""Writes a run's prediction tables."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from backdrop.runs.run_files import RunFiles


def write_seed_tables(
    run: RunFiles,
    target_path: Path,
    tables_by_seed: Mapping[int, pa.Table],
    synthetic: bool,
    metadata: Mapping[str, str],
) -> None:
    """Concatenate the tables, add `seed` and `synthetic` columns, and write a Parquet file."""
    table = pa.concat_tables(
        seed_table.append_column("seed", [np.full(len(seed_table), seed)])
        for seed, seed_table in tables_by_seed.items()
    )
    table = table.append_column("synthetic", pa.repeat(synthetic, len(table)))
    with run.write_and_upload(target_path) as path:
        pq.write_table(table.replace_schema_metadata(metadata), path)


def get_weights_hash(schema: pa.Schema) -> str:
    """Return the hash of the checkpoints from which a prediction file was computed."""
    return str(schema.metadata[b"weights"].decode())
