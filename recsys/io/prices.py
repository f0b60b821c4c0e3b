"""Parses prices in any currency, with either a point or a comma as the decimal mark."""

import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recsys.arrays import Strings
from recsys.errors import DataError, format_truncated

_MISSING_PRICE = r"(?i)^(nan|n/?a|<na>|null|none|-|\\N|#.*)$"  # includes errors such as #DIV/0!
_FREE = r"(?i)^([^#\d]*0[^1-9]*|free|無料)$"
_SCALED_OR_NEGATIVE = r"\d ?(?:[万千億]|[kKM]\b)|^[^\d#]*[-−▲]\D?[1-9]"
_GROUPED_INTEGER = r"[1-9]\d{0,2}([.,])(\d{2,3}\1)*\d{3}"
_NUMBER = r"(?P<digits>(?:\B[.,])?\d(?:[\d.,'’ ]*\d)?)(?:[eE](?P<exponent>[+-]?\d{1,2}))?"


def match_free_prices(prices: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return whether each price is zero, which does not depend on the decimal mark.

    Raises:
        DataError: If a price is negative, has a multiplier such as `k`, or has no digits.
    """
    prices = pc.utf8_normalize(prices, "NFKC")
    is_recognized = pc.match_substring_regex(prices, rf"\d|{_MISSING_PRICE}|{_FREE}")
    is_unsupported = pc.match_substring_regex(prices, _SCALED_OR_NEGATIVE)
    invalid_prices = prices.filter(pc.or_(pc.invert(is_recognized), is_unsupported))
    if len(invalid_prices):
        raise DataError(
            f"the price {format_truncated(invalid_prices[0].as_py())} contains no plain number; "
            "leave it blank, or ignore the column with `items: {price: []}` in dataset.yaml"
        )
    return pc.match_substring_regex(prices, _FREE).fill_null(False)


def compute_log_price_levels(
    prices: pa.ChunkedArray, reference_prices: pa.ChunkedArray | None = None
) -> Strings:
    """Return each price's logarithm as a string with one decimal, so similar prices share a level.

    A missing, unparsable or zero price gives None. The mark in an ambiguous price such as `1.200`
    is a decimal mark if it is the only unambiguous one in `reference_prices` (default: `prices`).
    """
    numbers = _extract_numbers(prices)
    reference_numbers = numbers
    if reference_prices is not None:
        reference_numbers = _extract_numbers(pc.unique(reference_prices))
    marks = {_detect_decimal_mark(number["digits"]) for number in reference_numbers if number}
    marks.discard(None)
    default_mark = marks.pop() if len(marks) == 1 else None

    def compute_level(digits: str, exponent: str) -> str | None:
        mark = _detect_decimal_mark(digits) or default_mark
        mantissa = "".join(
            "." if character == mark else character
            for character in digits
            if character == mark or character.isdigit()
        )
        if mantissa.count(".") > 1:
            return None
        value = float(f"{mantissa}e{exponent or 0}")
        return f"{math.log(value):.1f}" if 0 < value < math.inf else None

    return np.array([compute_level(**number) if number else None for number in numbers], object)


def _extract_numbers(prices: pa.ChunkedArray) -> list[dict[str, str] | None]:
    return list(pc.extract_regex(pc.utf8_normalize(prices, "NFKC"), _NUMBER).to_pylist())


def _detect_decimal_mark(number: str) -> str | None:
    """Return the last mark in `number`, or None if it may be a thousands separator."""
    match = re.search(r"([.,])\d+$", number)
    return match[1] if match and not re.fullmatch(_GROUPED_INTEGER, number) else None
