import numpy as np
import pyarrow as pa
import pytest

from recsys.io.prices import compute_log_price_levels


@pytest.mark.parametrize(
    ("prices", "expected_prices"),
    [
        (["¥1,200", "９８０円", "1,234,567", "1,20,000"], [1200, 980, 1234567, 120000]),
        (["$1,200.50", "9.99", "1,200", "$.50", "Rs.500"], [1200.5, 9.99, 1200, 0.5, 500]),
        (["1.200,50 €", "9,9", "1.200", "1 200,5"], [1200.5, 9.9, 1200, 1200.5]),
        (["12.345", "7.5", "0.125"], [12.345, 7.5, 0.125]),
        (["1.200", "980"], [1200, 980]),
        (["1.2E+03", "1e+06", "1'200.50"], [1200, 1e6, 1200.5]),
    ],
)
def test_compute_log_price_levels_infers_decimal_mark_from_column(prices, expected_prices):
    log_prices = compute_log_price_levels(pa.chunked_array([prices])).astype(float)
    np.testing.assert_allclose(log_prices, np.log(expected_prices), atol=0.051)


def test_compute_log_price_levels_returns_none_for_missing_or_invalid_price():
    assert (
        compute_log_price_levels(pa.chunked_array([[None, "n/a", "1.2.3"]])).tolist() == [None] * 3
    )
