"""The figure of how far the stream leads or lags demand."""

from matplotlib.figure import Figure
from matplotlib.ticker import MultipleLocator

from backdrop.report.plot_style import (
    ACCENT_COLOR,
    FIGURE_WIDTH_INCHES,
    GRID_COLOR,
    MUTED_COLOR,
    TEXT_COLOR,
    plot_interval,
)
from backdrop.runs.result_schema import LeadLag


def plot_lead_lag(lead_lag: LeadLag) -> Figure:
    """Plot the correlation by lag, the range that chance explains, and the peak's interval."""
    figure = Figure((FIGURE_WIDTH_INCHES, 3.2))
    axes = figure.subplots()
    threshold = lead_lag.threshold
    axes.axhspan(-threshold, threshold, color=GRID_COLOR, alpha=0.5, label="not significant")
    axes.axhline(0, color=MUTED_COLOR, linewidth=0.8)
    axes.axvline(0, color=MUTED_COLOR, linewidth=0.8)
    axes.plot(lead_lag.lags, lead_lag.correlations, color=ACCENT_COLOR, label="correlation")
    if peak := lead_lag.peak:
        height = max(lead_lag.correlations)
        plot_interval(axes, height, peak, TEXT_COLOR)
        axes.lines[-1].set(label="peak, with its 95% interval", markersize=3)
        axes.annotate(
            f"{peak.value:+.1f} h",
            (peak.value, height),
            (0, 7),
            textcoords="offset points",
            ha="center",
        )
    axes.set(
        title="Correlation of a word's posts with its items' purchases",
        xlabel="← demand first          Hours from posts to purchases          posts first →",
        xmargin=0.01,
        ymargin=0.15,
    )
    axes.xaxis.set_major_locator(MultipleLocator(12))
    figure.legend(loc="outside lower center", ncols=3)
    return figure
