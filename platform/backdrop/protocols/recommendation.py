"""The query and response types that the endpoint, the command line and the Python API share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, cast
from uuid import UUID

import numpy as np

from backdrop.config.python_values import to_builtin
from recsys.arrays import Ints
from recsys.errors import DataError, format_truncated

if TYPE_CHECKING:
    import pandas as pd

MAX_ITEMS = 10_000  # for `k`, and for the endpoint's `candidates`
MAX_K_WITH_EXPLAIN = 100


@dataclass(frozen=True)
class Query:
    """A request for `k` items. The attributes in `user` override the run's for `user_id`."""

    user_id: str
    k: int = 10
    candidates: Sequence[str] | None = None
    user: Mapping[str, object] | None = None
    explain: bool = False

    def validate(self) -> None:
        """Raise `DataError` if `k` is out of range."""
        if not isinstance(self.k, int | np.integer) or self.k < 1:
            raise DataError(
                f"k must be a whole number of at least 1, not {format_truncated(self.k)}"
            )
        if self.k > MAX_ITEMS:
            raise DataError(f"k can be at most {MAX_ITEMS:,}, not {format_truncated(self.k)}")
        if self.explain and self.k > MAX_K_WITH_EXPLAIN:
            raise DataError(f"with explain, k can be at most {MAX_K_WITH_EXPLAIN}, not {self.k}")


def normalize_id(value: object, name: str) -> str:
    """Return an integer or a non-blank string as a stripped id, as the endpoint does.

    It may be a NumPy or Arrow scalar, or a UUID. A NumPy float must hold an exact integer, as in a
    pandas id column that has missing values.

    Raises:
        DataError: For any other `value`. The message refers to the parameter as `name`.
    """
    if type(value) is str and (text := value.strip()):  # the usual case, several times as fast
        return text
    scalar = to_builtin(value)
    if isinstance(value, np.floating) and value.is_integer() and abs(np.spacing(value)) <= 1:
        scalar = int(value)
    has_id_type = isinstance(scalar, str | int | UUID) and not isinstance(scalar, bool)
    if not has_id_type or not str(scalar).strip():
        raise DataError(
            f"{name} must be text that isn't blank or a whole number, not {format_truncated(value)}"
        )
    return str(scalar).strip()


def normalize_candidates(candidates: object) -> list[str]:
    """Return the ids in a list, a set, a one-dimensional array or a series. See `normalize_id`."""
    if isinstance(candidates, str):
        raise DataError(f"candidates must be a list of ids, as in [{format_truncated(candidates)}]")
    values = np.asarray(candidates) if hasattr(candidates, "__array__") else candidates
    is_vector = isinstance(values, Iterable) and getattr(values, "ndim", 1) == 1
    if not is_vector or isinstance(values, bytes):
        raise DataError(
            "candidates must be a list of ids, a one-dimensional array or one column, not "
            f"{type(candidates).__name__} {format_truncated(getattr(candidates, 'shape', values))}"
        )
    return [normalize_id(item_id, "a candidate") for item_id in cast("Iterable[object]", values)]


def normalize_attributes(user: object) -> dict[str, object]:
    """Return user attributes, from a mapping or a pandas row, as a table's reader would read them.

    NaN is a missing value, and a float such as 34.0 is an integer.
    """
    attributes: Any = to_builtin(dict(user.items())) if hasattr(user, "items") else None
    if attributes is None:
        raise DataError(f"user must map attribute names to values, not {format_truncated(user)}")
    for name, value in attributes.items():
        if isinstance(value, float) and (math.isnan(value) or value.is_integer()):
            attributes[name] = None if math.isnan(value) else int(value)
    return {str(name): value for name, value in attributes.items()}


def partition_candidates(
    candidate_ids: Sequence[str],
    item_indices: Ints,
    unknown_index: int,
    exclusion_reasons: Mapping[int, str],
) -> tuple[Ints, dict[str, str]]:
    """Split a query's candidates into those to score and those to report as unranked.

    Args:
        candidate_ids: The ids in the query.
        item_indices: (candidate_count,) the item index of each candidate.
        unknown_index: The index of an unknown item, which is greater than all other indices.
        exclusion_reasons: Why an item can't be ranked, by item index.

    Returns:
        The sorted, distinct item indices to score, and the reason for each other candidate by id.

    Raises:
        DataError: If every candidate is unknown.
    """
    if len(item_indices) and item_indices.min() == unknown_index:
        raise DataError(
            f"none of the candidates is a known item: the first is {candidate_ids[0]!r}"
        )
    reasons = {**exclusion_reasons, unknown_index: "unknown item"}
    is_excluded = np.fromiter(map(reasons.__contains__, item_indices.tolist()), bool)
    unranked = {
        candidate_ids[position]: reasons[int(item_indices[position])]
        for position in np.flatnonzero(is_excluded).tolist()
    }
    return np.unique(item_indices[~is_excluded]), unranked


@dataclass(frozen=True)
class Reason:
    """One contribution to an item's score.

    Attributes:
        word: A word of the stream or, for a follow model, a keyword class.
        effect: How much the score would fall if `word` were posted at its usual rate or, for a
            follow model, if the user had no interest in it.
    """

    word: str
    effect: float


@dataclass(frozen=True)
class Item:
    """A ranked item. With `explain`, `because` has its reasons in descending order of effect."""

    item_id: str
    score: float
    because: list[Reason] | None = None


@dataclass(frozen=True)
class Recommendation:
    """The response to a query.

    Attributes:
        items: Items that are on sale at the time `at`, in descending order of score.
        as_of: The scores use only events before this time: the start of the segment or, with the
            `realtime` signal, `at` minus its delay.
        snapshot: Together with `model_id`, identifies every input of the scores.
        unranked: Why a candidate in the query has no score, by item id.
        verdict: The run's verdict on whether the stream helps this model. None if the model doesn't
            read the stream.
        effect_threshold: With `explain`, the sum of an item's effects that the model's placebo
            reaches. Only items above it have reasons. None if there is no placebo.
    """

    items: list[Item]
    model: str
    model_id: str
    at: str
    as_of: str
    snapshot: str
    known_user: bool
    synthetic: bool
    unranked: dict[str, str] | None = None
    verdict: str | None = None
    effect_threshold: float | None = None

    def to_dataframe(self) -> pd.DataFrame:
        """Return a row for each item: `rank` from 1, `item_id`, `score` and any `because`."""
        import pandas as pd

        frame = pd.DataFrame(map(asdict, self.items), columns=["item_id", "score", "because"])
        frame.insert(0, "rank", np.arange(1, len(frame) + 1))
        if all(item.because is None for item in self.items):
            del frame["because"]
        return frame.astype({"item_id": str, "score": float})
