"""Parses time strings in common formats. A string that could denote two instants is rejected."""

import re
from collections.abc import Callable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from recsys.errors import DataError, format_truncated

DATE_ORDERS = {"dmy": r"\3-\2-\1\4", "mdy": r"\3-\1-\2\4", "ymd": r"\1-\2-\3\4"}

# Seconds to nanoseconds. Twelve or fourteen digits are more likely 201709171005(00).
_EPOCH = r"^(?:(?P<old>\d{9})|(?P<seconds>\d{10})(?:\d{3}){0,3})(?:\.\d+)?$"
_CALENDAR = (
    r"(?i)^(?P<year>[12]\d{3}|9999|3000)[-/.](?P<month>\d\d?|[a-z]{3})[-/.](?P<day>\d\d?)"
    r"(?:[T ,]+(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?"
    r" ?(?P<meridiem>[AP]M)? ?(?P<zone>Z|UTC|GMT|JST)? ?(?P<offset>[+-]\d\d(?::?\d\d)?)?)?$"
)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = f"({'|'.join(_MONTHS)})[a-z]*\\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
# Applied in order to lowercase text, these convert other formats to `_CALENDAR`.
# Twitter's format occurs in millions of rows, so it gets its own first pass.
_TWITTER_REWRITES = {
    r"^[a-z]{3} ([a-z]{3}) +(\d\d?) (\d\S+(?: \S+)?) (\d{4})$": r"\4-\1-\2 \3",
}
_REWRITES = {
    r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? +": "",
    r" ?\([月火水木金土日]\) ?(\d|$)": r" \1",
    r"([+-]\d{4}) \(.*\)$| $": r"\1",  # JavaScript names the zone after its offset
    rf"^{_MONTH} {_DAY},? (\d{{4}})": r"\3-\1-\2",
    rf"^{_DAY}[-/ ]{_MONTH}[-/ ](\d{{4}})": r"\3-\2-\1",
    r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日 ?(\d)": r"\1-\2-\3 \4",
    r"^(\d{4})年 ?(\d\d?)月 ?(\d\d?)日$": r"\1-\2-\3",
    r"(\d)時(\d\d)分(\d\d)秒": r"\1:\2:\3",
    r"(\d)時(\d\d)分": r"\1:\2",
    r"^((?:19|20|99)\d\d)(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)\b": r"\1-\2-\3 \4:\5:\6",
    r"^((?:19|20|99)\d\d)(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)z$": r"\1-\2-\3 \4:\5:\6z",
    r"^((?:19|20|99)\d\d)(\d\d)(\d\d)t?(\d\d)(\d\d)$": r"\1-\2-\3 \4:\5",
    r"^((?:19|20|99)\d\d)(\d\d)(\d\d)(?:\.0)?( |$)": r"\1-\2-\3\4",
}
_AMBIGUOUS_ORDER_DATE = r"^(\d\d?)[-/.](\d\d?|[A-Za-z]{3})[-/.](\d{4}|\d\d?)([ T,].*|$)"

# Digit strings that match `_EPOCH` and may be calendar times.
_MM, _DD, _HH = r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])", r"([01]\d|2[0-4])"
_YYYY = r"(19[7-9]\d|20\d\d)"  # as the start of an epoch, 2032 to 2036
_YEAR_FIRST_DIGITS = rf"^{_YYYY}{_MM}{_DD}{_HH}(?:([0-5]\d)([0-5]\d)\d+)?(?:\.0+)?$"
_AMBIGUOUS_DIGITS = (
    rf"^(?:\d\d{_MM}{_DD}{_HH}[0-5]\d|(?:{_DD}{_MM}|{_MM}{_DD})20\d\d{_HH})(?:\.0+)?$"
)
_DISTANT_EPOCH = 2_100_000_000  # in 2036
_MIN_DATE_COUNT = 5  # under 1% of epochs match `_AMBIGUOUS_DIGITS`, so 5 matches are not chance


def parse_time_strings(
    text: pa.ChunkedArray, source: str
) -> tuple[pa.ChunkedArray, pa.ChunkedArray, pa.ChunkedArray]:
    """Parse a column of strings. `source` is its name in error messages.

    Returns:
        `(seconds, has_zone, is_date_only)`. A value that has no zone is read as UTC.

    Raises:
        DataError: If a value has an unknown format, or is not a valid time.
    """
    original_text = text
    epoch, components, is_unparsed = _match_formats(text)
    if epoch.null_count < len(epoch):
        text = _rewrite_calendar_digits(text, epoch, source)
        if text is not original_text:
            epoch, components, is_unparsed = _match_formats(text)
    for rewrites in (_TWITTER_REWRITES, _REWRITES):
        if pc.any(is_unparsed).as_py():
            text = _apply_rewrites(pc.utf8_lower(pc.utf8_normalize(text, "NFKC")), rewrites)
            epoch, components, is_unparsed = _match_formats(text)
    unparsed_values = original_text.filter(is_unparsed)
    if len(unparsed_values):
        raise _make_format_error(unparsed_values[0].as_py(), source)

    year, month, day, hour, minute, second, meridiem, zone, offset = components.flatten()
    is_date_only = pc.equal(hour, "")
    month_from_name = pc.add(pc.index_in(pc.utf8_lower(month), pa.array(_MONTHS)), 1)
    month = pc.coalesce(month_from_name.cast(pa.string()), month)
    month, day, hour, minute, second = (
        pc.utf8_lpad(component, 2, "0") for component in (month, day, hour, minute, second)
    )
    zone_suffix = pc.if_else(pc.equal(pc.utf8_lower(zone), "jst"), "+09", "Z")
    suffix = pc.if_else(pc.equal(offset, ""), zone_suffix, offset)
    # The hours are added after the cast, since Arrow parses neither 24:00 nor AM and PM.
    hours = _convert_to_24_hour(hour, pc.utf8_lower(meridiem))
    iso_text = pc.binary_join_element_wise(
        year, "-", month, "-", day, " 00:", minute, ":", second, suffix, ""
    )
    try:
        calendar_seconds = iso_text.cast(pa.timestamp("s", "UTC")).cast(pa.int64())
        invalid_values = text.filter(pc.greater(hours, 24))
    except pa.ArrowInvalid as error:
        invalid_values = text.filter(pc.equal(iso_text, str(error).split("'")[1]))
    if len(invalid_values):
        raise DataError(f"{source}: there is no such time as {invalid_values[0]}")

    seconds = pc.coalesce(epoch, pc.add(calendar_seconds, pc.multiply(hours, 3600)))
    has_zone = pc.or_(pc.not_equal(zone, ""), pc.not_equal(offset, ""))
    is_epoch = pc.is_valid(epoch)
    return seconds, pc.if_else(is_epoch, True, has_zone), pc.if_else(is_epoch, False, is_date_only)


def is_unambiguous_time(text: str) -> bool:
    """Return whether `text` is an ISO date or an epoch whose reading depends on no other value."""
    if re.match(r"\d{4}-", text):
        return True
    is_calendar_like = re.match(rf"{_YYYY}|{_AMBIGUOUS_DIGITS}", text)
    return bool(re.match(_EPOCH, text)) and not is_calendar_like


def normalize_date_order(
    columns: Mapping[str, pa.ChunkedArray],
    order: str | None,
    source: str,
    format_config_hint: Callable[[str], str],
) -> dict[str, pa.ChunkedArray]:
    """Rewrite dates such as 17/09/2017 so that the year comes first.

    Args:
        columns: The time columns of one file. Typed timestamps are returned unchanged.
        order: A key of `DATE_ORDERS`, or None to infer it from a day after the 12th.
        source: The file's name, for the error message.
        format_config_hint: Formats `key: value` pairs as a dataset.yaml line for this table.

    Raises:
        DataError: If `order` is None and can't be inferred.
    """
    texts = {name: text for name, text in columns.items() if text.type == pa.string()}
    chunks = [chunk for text in texts.values() for chunk in text.chunks]
    values = pa.chunked_array(chunks, pa.string())
    dates = values.filter(pc.match_substring_regex(values, _AMBIGUOUS_ORDER_DATE))
    if not len(dates):
        return dict(columns)
    order = order or _infer_date_order(dates)
    if order is None:
        raise DataError(
            f"{source}: the order of day, month and year in {format_truncated(dates[0].as_py())} "
            f"is ambiguous; set {format_config_hint('date_order: dmy')}, or mdy or ymd"
        )
    rewrites = {
        _AMBIGUOUS_ORDER_DATE: DATE_ORDERS[order],
        r"^([7-9]\d-)": r"19\1",
        r"^(\d\d-)": r"20\1",
    }
    return {**columns, **{name: _apply_rewrites(text, rewrites) for name, text in texts.items()}}


def _make_format_error(value: str, source: str) -> DataError:
    is_serial_date = re.fullmatch(r"\d{5}([.,]\d+)?", value)
    note = " (a spreadsheet serial date?)" if is_serial_date else ""
    return DataError(
        f"{source}: can't read {format_truncated(value)}{note} as a time; write the year first, "
        "as in 2017-09-17 10:05:00+09:00, or use epoch seconds"
    )


def _rewrite_calendar_digits(
    text: pa.ChunkedArray, epoch: pa.ChunkedArray, source: str
) -> pa.ChunkedArray:
    """Rewrite values such as 2025043010 as calendar times. Return `text` itself if it has none.

    Args:
        text: A column of times.
        epoch: The seconds of each value that matches `_EPOCH`, and null for the others.
        source: The column's name, for the error message.

    Raises:
        DataError: If the values may be calendar times that don't begin with a four-digit year.
    """
    digits = text.filter(pc.is_valid(epoch))
    candidates = digits.filter(pc.match_substring_regex(digits, f"^{_YYYY}"))
    calendar_count = pc.sum(pc.match_substring_regex(candidates, _YEAR_FIRST_DIGITS)).as_py() or 0
    if 2 * calendar_count > len(candidates):  # among real epochs of those years, 1% would match
        rewrites = {_YEAR_FIRST_DIGITS: r"\1-\2-\3 \4:\5:\6", r"^([\d-]{10} \d\d)::$": r"\1:00"}
        return _apply_rewrites(text, rewrites)

    if pc.all(pc.match_substring_regex(digits, _AMBIGUOUS_DIGITS)).as_py():
        date_count = pc.count_distinct(pc.utf8_slice_codeunits(digits, 0, 6)).as_py()
        if date_count >= _MIN_DATE_COUNT or pc.min(epoch).as_py() >= _DISTANT_EPOCH:
            raise DataError(
                f"{source}: {digits[0]} may be a date and time or epoch seconds; write it as in "
                "2017-09-17 10:05:00+09:00, or as epoch milliseconds"
            )
    return text


def _infer_date_order(dates: pa.ChunkedArray) -> str | None:
    def has_match(pattern: str) -> bool:
        return bool(pc.any(pc.match_substring_regex(dates, pattern)).as_py())

    if not has_match(r"^\d+\D\d"):  # months are names, as in Excel's 17-Sep-17
        return "dmy"
    is_day_first = has_match(r"^(1[3-9]|[23]\d)\D")
    is_month_first = has_match(r"^\d+\D(1[3-9]|[23]\d)\D")
    has_two_digit_year = has_match(r"^\d+\D\w+\D\d\d?(\D|$)")
    if is_day_first == is_month_first or has_two_digit_year:
        return None
    return "dmy" if is_day_first else "mdy"


def _match_formats(
    text: pa.ChunkedArray,
) -> tuple[pa.ChunkedArray, pa.ChunkedArray, pa.ChunkedArray]:
    """Return each value's epoch seconds, its `_CALENDAR` groups, and whether it has neither."""
    digits = pc.binary_join_element_wise(*pc.extract_regex(text, _EPOCH).flatten(), "")
    components = pc.extract_regex(text, _CALENDAR)
    is_unparsed = pc.and_(pc.is_valid(text), pc.and_(pc.is_null(digits), pc.is_null(components)))
    return digits.cast(pa.int64()), components, is_unparsed


def _apply_rewrites(text: pa.ChunkedArray, rewrites: Mapping[str, str]) -> pa.ChunkedArray:
    for pattern, replacement in rewrites.items():
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text


def _convert_to_24_hour(hour: pa.ChunkedArray, meridiem: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return integer hours since midnight. Each `meridiem` is "am", "pm" or ""."""
    hours = hour.cast(pa.int64())
    is_12_hour = pc.and_(pc.not_equal(meridiem, ""), pc.less_equal(hours, 12))
    converted_hours = pc.add(
        pc.if_else(pc.equal(hours, 12), 0, hours), pc.if_else(pc.equal(meridiem, "pm"), 12, 0)
    )
    return pc.if_else(is_12_hour, converted_hours, hours)
