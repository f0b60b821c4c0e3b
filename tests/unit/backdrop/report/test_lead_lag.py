import pytest

from backdrop.report.lead_lag import format_peak_finding, list_timezone_warnings
from backdrop.runs.result_schema import LeadLag
from recsys.evaluation.intervals import Estimate


@pytest.mark.parametrize(
    ("peak", "expected_text", "expected_warning_count"),
    [
        (Estimate(8, 7, 9.5), "The posts lead demand by 8.0 hours (95% interval 7.0 to 9.5).", 0),
        (Estimate(-3, -4, -1), "Demand leads the posts by 3.0 hours (95% interval 1.0 to 4.0).", 1),
        (Estimate(-1, -2, 0.5), "Neither the posts nor demand clearly leads", 0),
        (Estimate(72, 70, 72), "The posts lead demand by 72 hours or more.", 0),
        (None, "no significant peak within 72 hours", 0),
    ],
)
def test_format_peak_finding_states_direction(peak, expected_text, expected_warning_count):
    lead_lag = LeadLag(lags=range(-72, 73), peak=peak)

    assert expected_text in format_peak_finding(lead_lag)
    assert len(list_timezone_warnings(lead_lag)) == expected_warning_count
