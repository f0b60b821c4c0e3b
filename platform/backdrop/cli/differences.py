"""The table cells of a paired difference, which `compare` and `evaluate` both print."""

from recsys.evaluation.intervals import CONFIDENCE_LEVEL, Estimate

DIFFERENCE_HEADER = (f"{CONFIDENCE_LEVEL:.0%} interval", "p")
MIN_PRINTED_P = 0.001


def format_difference_cells(estimate: Estimate) -> list[str]:
    """Return the difference, followed by the cells under `DIFFERENCE_HEADER`."""
    value = f"{estimate.value:+.4f}"
    if estimate.low is None or estimate.high is None:
        return [value, "", ""]
    p_value = f"<{MIN_PRINTED_P}" if estimate.p < MIN_PRINTED_P else f"{estimate.p:.3f}"
    return [value, f"{estimate.low:+.4f} to {estimate.high:+.4f}", p_value]


def format_score_pair_cells(first: float, second: float, difference: Estimate) -> list[str]:
    """Return two scores, followed by the cells of their paired `difference`."""
    return [f"{first:.4f}", f"{second:.4f}", *format_difference_cells(difference)]
