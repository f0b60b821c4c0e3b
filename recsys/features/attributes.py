"""Numeric encoding of user and item attributes, with levels and scales fitted on training rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Floats, Ints, StoredAs, Strings
from recsys.text.counts import build_incidence_matrix

MAX_LEVELS = 64
MIN_ROWS_PER_LEVEL = 3
_NUMBER_PATTERN = r"^-?\d{1,15}(\.\d+|,\d\d?)?(e[+-]\d\d)?$"


@dataclass(frozen=True)
class StandardScaler:
    """Standardizes columns with the mean and standard deviation of the fitted rows."""

    mean: Annotated[Floats, StoredAs("mean")]
    std: Annotated[Floats, StoredAs("spread")]

    @classmethod
    def fit(cls, rows: Floats) -> "StandardScaler":
        """Fit to (rows, columns) values. Rows of NaN are missing and are ignored."""
        valid_rows = rows[~np.isnan(rows[:, 0])]
        if not len(valid_rows):
            return cls(np.zeros(rows.shape[1]), np.full(rows.shape[1], np.inf))
        return cls(valid_rows.mean(axis=0), valid_rows.std(axis=0).clip(1e-3))

    def __call__(self, rows: Floats) -> Floats:
        """Return float32 standard scores clipped to ±8, with 0 for missing values."""
        scaled: Floats = np.nan_to_num((rows - self.mean) / self.std)
        return scaled.clip(-8, 8).astype(np.float32)


@dataclass(frozen=True)
class AttributeEncoder:
    """Multi-hot encoder of frequent levels, with one more column for each numeric attribute.

    An attribute has a string or None in each row. `Crime|Drama` has two levels.

    Attributes:
        names: The attribute names.
        levels: The encoded levels of all attributes.
        level_attribute_indices: Each level's index in `names`.
        numeric_scales: (names, 2) mean and standard deviation, or NaN if not numeric.
    """

    names: Annotated[Strings, StoredAs("names")]
    levels: Annotated[Strings, StoredAs("levels")]
    level_attribute_indices: Annotated[Ints, StoredAs("owners")]
    numeric_scales: Annotated[Floats, StoredAs("numbers")]

    @classmethod
    def fit(cls, attributes: Mapping[str, Strings], training_rows: Ints) -> "AttributeEncoder":
        levels: list[str] = []
        attribute_indices: list[int] = []
        numeric_scales = np.full((len(attributes), 2), np.nan)
        for index, raw_values in enumerate(attributes.values()):
            values = _normalize_values(raw_values[training_rows])
            frequent_levels = _select_frequent_levels(values)
            levels += frequent_levels
            attribute_indices += [index] * len(frequent_levels)
            is_number = pc.match_substring_regex(values, _NUMBER_PATTERN)
            if (pc.mean(is_number).as_py() or 0) > 0.5:
                scaler = StandardScaler.fit(_parse_numbers(values))
                numeric_scales[index] = scaler.mean[0], scaler.std[0]
        return cls(
            np.array(list(attributes), object),
            np.array(levels, object),
            np.array(attribute_indices, np.int64),
            numeric_scales,
        )

    def __call__(self, attributes: Mapping[str, Strings], row_count: int) -> Floats:
        """Return (row_count, width) columns. An attribute that is absent is encoded as zeros."""
        columns: list[Floats] = [np.zeros((row_count, 0))]
        for index, name in enumerate(self.names):
            values = _normalize_values(attributes.get(name, np.full(row_count, None)))
            levels = self.levels[self.level_attribute_indices == index]
            columns.append(build_incidence_matrix(_split_levels(values), levels).toarray() > 0)
            if not np.isnan(self.numeric_scales[index, 0]):
                scaler = StandardScaler(*self.numeric_scales[index, :, None])
                columns.append(scaler(_parse_numbers(values)))
        return np.hstack(columns, dtype=np.float32)


def _normalize_values(raw_values: Strings) -> pa.Array:
    values = pc.utf8_normalize(pa.array(raw_values, pa.string()), "NFKC")
    values = pc.utf8_lower(pc.utf8_trim_whitespace(values))
    return pc.replace_substring_regex(values, r"^(-?\d+)\.0+$", r"\1")


def _split_levels(values: pa.Array) -> pa.Array:
    return pc.split_pattern_regex(values, r"\s*\|\s*")


def _select_frequent_levels(values: pa.Array) -> list[str]:
    """Return the levels to encode, by descending count and then alphabetically."""
    counts = pa.table(pc.value_counts(_split_levels(values).flatten()).flatten(), ["level", "rows"])
    counts = counts.sort_by([("rows", "descending"), ("level", "ascending")])
    levels = counts.filter(pc.field("rows") >= MIN_ROWS_PER_LEVEL)["level"][:MAX_LEVELS]
    return list(levels.to_pylist())


def _parse_numbers(values: pa.Array) -> Floats:
    """Return (rows, 1) floats, with NaN for values that are not numbers."""
    numbers = pc.if_else(pc.match_substring_regex(values, _NUMBER_PATTERN), values, None)
    numbers = pc.replace_substring(numbers, ",", ".")
    return np.asarray(numbers.cast(pa.float64()).to_numpy(False))[:, None]
