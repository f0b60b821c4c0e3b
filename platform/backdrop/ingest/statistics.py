"""Counts of the kept, dropped and skipped rows of the posts table."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recsys.io.timestamps import OUTLIER_DATE_REASON

MAX_CORRUPT_LINE_WARNINGS = 5


@dataclass(frozen=True)
class IngestStatistics:
    """Row counts before posts are deduplicated by id.

    Attributes:
        valid_row_count: Rows with a time in one of the corpus's days.
        truncated_count: Texts that were truncated to `MAX_TEXT_LENGTH`.
        skipped_counts: Records that are not usable posts, such as deletions, by reason.
        dropped_counts: Invalid rows, by reason.
        corrupt_line_warnings: Messages about lines that could not be parsed.
    """

    valid_row_count: int
    truncated_count: int
    skipped_counts: Mapping[str, int]
    dropped_counts: Mapping[str, int]
    corrupt_line_warnings: Sequence[str]

    @classmethod
    def from_chunks(
        cls, chunks: Sequence[Mapping[str, Any]], valid_days: Collection[int]
    ) -> IngestStatistics:
        """Sum the rows of `PostFiles.list_chunks`. Posts outside `valid_days` count as dropped."""
        valid_row_count = 0
        skipped_counts: Counter[str] = Counter()
        dropped_counts: Counter[str] = Counter()
        warnings = []
        for chunk in chunks:
            day_counts = zip(chunk["days"], chunk["sizes"], strict=True)
            kept_count = sum(count for day, count in day_counts if day in valid_days)
            valid_row_count += kept_count
            dropped_counts += {  # `Counter` addition omits zero counts
                "no created_at": chunk["undated"],
                OUTLIER_DATE_REASON: sum(chunk["sizes"]) - kept_count,
            }
            for skip in chunk["skipped"]:
                reason, line = skip["reason"], skip["line"]
                if line:
                    dropped_counts[reason] += skip["rows"]
                    warnings.append(f"{chunk['path']}: line {line:,} is left out ({reason}).")
                else:
                    skipped_counts[reason] += skip["rows"]
        omitted_count = len(warnings) - MAX_CORRUPT_LINE_WARNINGS
        if omitted_count > 0:
            warnings[MAX_CORRUPT_LINE_WARNINGS:] = [f"Other corrupt lines: {omitted_count:,}."]
        truncated_count = sum(chunk["shortened"] for chunk in chunks)
        return cls(
            valid_row_count, truncated_count, dict(skipped_counts), dict(dropped_counts), warnings
        )
