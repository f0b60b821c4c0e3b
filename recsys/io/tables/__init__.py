"""Reads CSV, JSON and Parquet tables, and the output of social media collectors, in batches."""

from recsys.io.tables.cells import MAX_ID_LENGTH, normalize_column_name, normalize_ids, to_match_key
from recsys.io.tables.embedding_cells import (
    EMBEDDING_ROLE,
    measure_embedding_widths,
    unpack_embeddings,
)
from recsys.io.tables.filters import RowFilters
from recsys.io.tables.formats import (
    COMPRESSION_SUFFIXES,
    FORMAT_SUFFIXES,
    PARQUET_SUFFIX,
    READ_ERRORS,
    detect_format,
    estimate_row_count,
    open_decompressed,
)
from recsys.io.tables.json_reader import NUMBERS_AS_STRINGS
from recsys.io.tables.lines import SkipCounts
from recsys.io.tables.schema import ATTRIBUTE_PREFIX, MAX_ATTRIBUTES, QUANTITY_ROLE, TIME_ROLES
from recsys.io.tables.social_formats import (
    ARCHIVE_MARKER_FILES,
    ARCHIVE_TWEETS_PATTERN,
    expand_tweet,
)
from recsys.io.tables.table import BATCH_ROWS, DEFAULT_MAX_DROP_RATE, TableSource

__all__ = [
    "ARCHIVE_MARKER_FILES",
    "ARCHIVE_TWEETS_PATTERN",
    "ATTRIBUTE_PREFIX",
    "BATCH_ROWS",
    "COMPRESSION_SUFFIXES",
    "DEFAULT_MAX_DROP_RATE",
    "EMBEDDING_ROLE",
    "FORMAT_SUFFIXES",
    "MAX_ATTRIBUTES",
    "MAX_ID_LENGTH",
    "NUMBERS_AS_STRINGS",
    "PARQUET_SUFFIX",
    "QUANTITY_ROLE",
    "READ_ERRORS",
    "TIME_ROLES",
    "RowFilters",
    "SkipCounts",
    "TableSource",
    "detect_format",
    "estimate_row_count",
    "expand_tweet",
    "measure_embedding_widths",
    "normalize_column_name",
    "normalize_ids",
    "open_decompressed",
    "to_match_key",
    "unpack_embeddings",
]
