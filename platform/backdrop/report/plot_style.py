"""The style, layout helpers and SVG rendering that all figures share."""

import io
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from backdrop.config.formatting import format_single_line
from recsys.evaluation.intervals import Estimate

FIGURE_WIDTH_INCHES = 10
SUBPLOTS_PER_ROW = 4
MAX_LABEL_LENGTH = 64
TEXT_COLOR = "#1f2933"
ACCENT_COLOR = "#0b62a4"
MUTED_COLOR = "#7b8794"
GRID_COLOR = "#d5dae0"
VERDICT_COLORS = {"helps": "#12703f", "hurts": "#b3261e"}

_STYLE = {
    # Keep text as text: the browser renders it with its own fonts, which cover Japanese.
    "svg.fonttype": "none",
    "font.sans-serif": [
        "DejaVu Sans",
        "Helvetica",
        "Arial",
        "Hiragino Sans",
        "Yu Gothic",
        "Noto Sans CJK JP",
    ],
    "text.parse_math": False,
    "svg.hashsalt": "backdrop",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED_COLOR,
    "axes.formatter.useoffset": False,
    "text.color": TEXT_COLOR,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@contextmanager
def use_report_style() -> Iterator[None]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        yield


def render_svg(figure: Figure) -> str:
    file = io.StringIO()
    figure.savefig(file, format="svg", metadata={"Date": None, "Creator": None})
    return file.getvalue()


def format_axis_label(text: str) -> str:
    line = format_single_line(text)
    return line if len(line) <= MAX_LABEL_LENGTH else f"{line[: MAX_LABEL_LENGTH - 1]}…"


def create_subplot_grid(
    panel_count: int, height: float, sharey: bool = True
) -> tuple[Figure, list[Axes]]:
    """Create `panel_count` subplots in rows of `height` inches."""
    row_count = math.ceil(panel_count / SUBPLOTS_PER_ROW)
    figure = Figure((FIGURE_WIDTH_INCHES, row_count * height + 0.3))
    grid = figure.add_gridspec(row_count, SUBPLOTS_PER_ROW)
    axes: list[Axes] = []
    for index in range(panel_count):
        axes.append(figure.add_subplot(grid[index], sharey=axes[0] if axes and sharey else None))
        axes[-1].tick_params(labelleft=index % SUBPLOTS_PER_ROW == 0 or not sharey)
    return figure, axes


def plot_interval(
    axes: Axes, row: float, estimate: Estimate, color: str, hollow: bool = False
) -> None:
    """Plot a point estimate and its horizontal interval at y = `row`."""
    if estimate.low is not None and estimate.high is not None:
        axes.plot([estimate.low, estimate.high], [row, row], color=color, linewidth=1.6)
    axes.plot(estimate.value, row, "o", color=color, markerfacecolor="white" if hollow else color)
