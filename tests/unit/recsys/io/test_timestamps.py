from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recsys.data.times import format_time
from recsys.errors import DataError
from recsys.io.timestamp_formats import normalize_date_order
from recsys.io.timestamps import find_outlier_days, parse_time, parse_times

EPOCH_SECONDS = int(datetime(2017, 9, 17, 1, 5, tzinfo=UTC).timestamp())


@pytest.mark.parametrize(
    "text",
    [
        "2017-09-17T01:05:00Z",
        "2017-09-17 01:05:00.999+00:00",
        "2017-09-17 01:05:00 UTC",
        "2017-09-17 10:05:00+0900",
        "2017-09-16 20:05-05",
        "2017-09-17 10:05",
        "2017/9/17 10:05",
        "Sun Sep 17 01:05:00 +0000 2017",
        "Sun Sep 17 10:05:00 JST 2017",
        "Sun, 17 Sep 2017 01:05:00 GMT",
        "Sun Sep 17 2017 10:05:00 GMT+0900 (Japan Standard Time)",
        "September 17th, 2017, 10:05 AM",
        "2017-09-16 9:05 PM -04:00",
        "2017-09-17 12:05 am -01",
        "2017-09-16 24:05 -01",
        "2017年9月17日(日) 10時05分",
        "２０１７．９．１７　１０：０５",
        "20170917100500",
        "20170917T010500Z",
        "201709171005",
        f"{EPOCH_SECONDS}000000",
        f"{EPOCH_SECONDS}",
        f"{EPOCH_SECONDS}.25",
        f"{EPOCH_SECONDS}999",
    ],
)
def test_parse_time_reads_every_format(text):
    assert parse_time(text, "Asia/Tokyo", "at") == EPOCH_SECONDS


@pytest.mark.parametrize(
    "text",
    [
        "01/02/2024",
        "2017-02-30",
        "2017-09-17 25:00",
        "2017-abc-01",
        "2017-09-17 10:05 CST",
        "42995.42",
        "soon",
        "",
    ],
)
def test_parse_time_rejects_ambiguous_or_invalid_text(text):
    with pytest.raises(DataError, match=f"^source.*{text}"):
        parse_time(text, None, "source")


def test_parse_times_keeps_zone_and_nulls_of_typed_timestamps():
    zoned = pa.chunked_array(
        [[EPOCH_SECONDS * 10**6 + 999_999, None]], pa.timestamp("us", "Europe/Paris")
    )
    naive = pa.chunked_array([[EPOCH_SECONDS + 9 * 3600]], pa.timestamp("s"))
    assert parse_times(zoned, "Asia/Tokyo", "").to_pydict() == {
        "time": [EPOCH_SECONDS, None],
        "zoned": [True, None],
        "date_only": [False, None],
    }
    assert parse_times(naive, "Asia/Tokyo", "")["time"].to_pylist() == [EPOCH_SECONDS]
    assert parse_times(naive, None, "")["zoned"].to_pylist() == [False]


def test_parse_time_reads_repeated_hour_as_later():
    later_reading = parse_time("2017-11-05 01:30-05:00", None, "")
    assert parse_time("2017-11-05 01:30", "America/New_York", "") == later_reading


def test_parse_time_caps_at_max_timestamp():
    assert format_time(parse_time("9999-12-31 23:59Z", None, ""), "Asia/Tokyo").startswith("3000")


DATE_ORDER_BY_FORMAT = {
    "%Y-%m-%dT%H:%M:%S%z": None,
    "%Y/%-m/%-d %-H:%M:%S": None,
    "%a %b %d %H:%M:%S %z %Y": None,
    "%-d %B %Y %-I:%M:%S %p": None,
    "%d.%m.%Y %H:%M:%S": "dmy",
    "%-m/%-d/%y %-I:%M:%S %p": "mdy",
    "%y/%m/%d %H:%M:%S": "ymd",
    "%d-%b-%y %H:%M:%S": None,
}


def parse_with_date_order(texts, order, zone=None):
    column = normalize_date_order({"": pa.chunked_array([texts])}, order, "at", "`{}`".format)[""]
    return parse_times(column, zone, "at")["time"].to_pylist()


@settings(max_examples=25)
@given(
    st.lists(st.integers(10**8, 2 * 10**9) | st.integers(1509850000, 1509870000), min_size=1),
    st.sampled_from(["Asia/Tokyo", "America/New_York", "Australia/Lord_Howe"]),
)
def test_parse_times_round_trips_any_time_in_any_format(times, zone):
    local_times = [datetime.fromtimestamp(time, ZoneInfo(zone)) for time in times]
    later_reading = [int(local_time.replace(fold=1).timestamp()) for local_time in local_times]
    for time_format, order in DATE_ORDER_BY_FORMAT.items():
        texts = [local_time.strftime(time_format) for local_time in local_times]
        assert parse_with_date_order(texts, order, zone) == (
            times if "%z" in time_format else later_reading
        )


@pytest.mark.parametrize("texts", [["01/09/2017", "17/09/2017"], ["9/1/2017", "9/17/2017"]])
def test_normalize_date_order_infers_order_from_day_after_twelfth(texts):
    assert parse_with_date_order(texts, None) == parse_with_date_order(
        ["2017-09-01", "2017-09-17"], None
    )


@pytest.mark.parametrize("texts", [["01/02/2024"], ["17/09/17"], ["13/1/2024", "1/13/2024"]])
def test_normalize_date_order_rejects_ambiguous_order(texts):
    with pytest.raises(DataError, match=r"ambiguous.*`date_order: dmy`"):
        parse_with_date_order(texts, None)


@pytest.mark.parametrize(
    ("row_count_by_day", "expected_days"),
    [
        ({0: 1, 17000: 4}, [0]),
        ({0: 900, 17000: 50, 17001: 50, 47000: 1, 47001: 1}, [0, 47000, 47001]),
        ({16000: 50, 16001: 50, 17000: 500, 17001: 500}, []),
        ({17000: 1, 17300: 1000}, []),
        ({17000: 1}, []),
    ],
)
def test_find_outlier_days_selects_small_distant_clusters(row_count_by_day, expected_days):
    days, row_counts = np.array(list(row_count_by_day.items())).T
    assert days[find_outlier_days(days, row_counts)].tolist() == expected_days


def parse_tokyo_times(values):
    column = pa.chunked_array([values], pa.string())
    return parse_times(column, "Asia/Tokyo", "items")["time"].to_pylist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2025043010", "2025-04-30T10:00:00+09:00"),
        ("2025043010.0", "2025-04-30T10:00:00+09:00"),
        ("1999123124", "2000-01-01T00:00:00+09:00"),
        ("2025043010050799", "2025-04-30T10:05:07+09:00"),
    ],
)
def test_parse_times_reads_calendar_digits(text, expected):
    assert format_time(*parse_tokyo_times([text]), "Asia/Tokyo") == expected


@pytest.mark.parametrize(
    "values",
    [
        pytest.param(["2504301000"], id="two-digit year"),
        pytest.param([f"17091{day}1005" for day in range(5)], id="two-digit year, plausible epoch"),
        pytest.param(["3004202510"], id="year last"),
    ],
)
def test_parse_times_rejects_ambiguous_digits(values):
    with pytest.raises(DataError, match=f"{values[0]} may be a date and time or epoch seconds"):
        parse_tokyo_times(values)


@pytest.mark.parametrize(
    "epochs",
    [
        [1709171005],
        [*range(1709171000, 1709171060)],
        [2000000000, 2147483647, 4102444800],
        [2025043010, 2025129410, 2025215810, 2025302210, 2025388610],
    ],
)
def test_parse_times_keeps_epochs_that_resemble_calendar_digits(epochs):
    assert parse_tokyo_times(list(map(str, epochs))) == epochs


@given(st.integers(10**9, 1_969_999_999))
def test_parse_times_reads_single_epoch(epoch):
    assert parse_tokyo_times([str(epoch)]) == [epoch]
