"""The sentences and the table on how far the stream leads or lags demand."""

from backdrop.config.formatting import format_count
from backdrop.report.table import LIFT_FORMAT, NumericCell, ReportTable
from backdrop.runs.result_schema import LeadLag
from recsys.evaluation.intervals import Estimate


def format_peak_finding(lead_lag: LeadLag) -> str:
    """Return one sentence that states the peak, or why there is none."""
    if lead_lag.unavailable:
        return f"The stream's lead over demand can't be measured: {lead_lag.unavailable}."
    peak = lead_lag.peak
    max_lag = lead_lag.lags[-1]
    if peak is None or peak.low is None or peak.high is None:
        return (
            "The correlation of posts with demand has no significant peak within "
            f"{max_lag} hours either way."
        )
    if peak.low <= 0 <= peak.high:
        return (
            "Neither the posts nor demand clearly leads, which a wrong `timezone` for the posts "
            "can also cause: their correlation peaks at a lag of "
            f"{peak.value:+.1f} hours (95% interval {peak.low:+.1f} to {peak.high:+.1f})."
        )
    subject = "The posts lead demand" if peak.value > 0 else "Demand leads the posts"
    if abs(peak.value) >= max_lag:
        return f"{subject} by {max_lag} hours or more."
    low, high = sorted([abs(peak.low), abs(peak.high)])
    return f"{subject} by {abs(peak.value):.1f} hours (95% interval {low:.1f} to {high:.1f})."


def list_timezone_warnings(lead_lag: LeadLag | None) -> list[str]:
    """Return a warning if the whole interval of the peak is at negative lags."""
    if not lead_lag or not lead_lag.peak or (lead_lag.peak.high or 0) >= 0:
        return []
    return [
        f"{format_peak_finding(lead_lag)} People may post after they buy, or the posts' times may "
        "be read in the wrong zone: check `posts: {timezone: NAME}` and `timezone` in dataset.yaml."
    ]


def build_lead_lag_table(lead_lag: LeadLag | None) -> ReportTable:
    """Return the curve's table, which has no rows if there is no curve."""
    lead_lag = lead_lag or LeadLag()
    threshold = NumericCell(Estimate(lead_lag.threshold), LIFT_FORMAT)
    return ReportTable(
        "lead-lag",
        "Correlation of posts with later purchases",
        f"The mean over {format_count(lead_lag.words, 'word')}. At a positive lag the posts come "
        "first. A peak is significant if it exceeds the threshold.",
        ["lag in hours", "correlation", "threshold"],
        [
            [
                NumericCell(Estimate(lag), "d"),
                NumericCell(Estimate(correlation), LIFT_FORMAT),
                threshold,
            ]
            for lag, correlation in zip(lead_lag.lags, lead_lag.correlations, strict=True)
        ],
    )
