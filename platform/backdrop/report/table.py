"""A table model that is independent of its output format: HTML, CSV, Markdown or LaTeX."""

from collections.abc import Sequence
from dataclasses import dataclass

from recsys.evaluation.intervals import Estimate

SCORE_FORMAT = ".4f"
LIFT_FORMAT = "+.4f"
PERCENT_FORMAT = "+.1%"
COUNT_FORMAT = ",.0f"


@dataclass(frozen=True)
class NumericCell:
    """A number and its interval. `is_best` marks the best value of a column, shown in bold."""

    estimate: Estimate
    format_spec: str = SCORE_FORMAT
    is_best: bool = False

    @property
    def value(self) -> str:
        return format(self.estimate.value, self.format_spec)

    @property
    def interval(self) -> str:
        if self.estimate.low is None:
            return ""
        return f"[{self.estimate.low:{self.format_spec}}, {self.estimate.high:{self.format_spec}}]"

    def __str__(self) -> str:
        return f"{self.value} {self.interval}".rstrip()


@dataclass(frozen=True)
class PValueCell(NumericCell):
    """A p-value, shown as an upper bound if it would round to 0."""

    format_spec: str = ".3f"

    @property
    def value(self) -> str:
        return "<0.001" if self.estimate.value < 0.001 else super().value


Cell = str | NumericCell


@dataclass(frozen=True)
class ReportTable:
    """A table whose exported files have the stem `name`. A `str` cell is always plain text."""

    name: str
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    protocol: str = ""

    @property
    def numeric_columns(self) -> list[int]:
        """The indices of the columns that contain a number."""
        return [
            index
            for index, cells in enumerate(zip(*self.rows, strict=True))
            if any(isinstance(cell, NumericCell) for cell in cells)
        ]

    def format_caption(self, synthetic: bool) -> str:
        labels = []
        if self.protocol:
            labels.append(f"{self.protocol} protocol")
        if synthetic:
            labels.append("synthetic data")
        return f"{self.title} ({', '.join(labels)})" if labels else self.title
