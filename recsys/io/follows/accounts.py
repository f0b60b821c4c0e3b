"""Construction of the social graph from the five account files of KDD Cup 2012."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from recsys.arrays import Array, Bools, Floats, Ints
from recsys.data.social_graph import BIRTH_YEARS, CATEGORY_LEVELS, SocialGraph
from recsys.errors import DataError
from recsys.io.follows.files import FollowFiles
from recsys.io.follows.reading import read_contest_file
from recsys.paths.storage_path import StoragePath

MAX_KEYWORDS_PER_USER = 1000  # the contest's users have at most 50
MAX_KEYWORD_WEIGHT = 1000
ACTION_COLUMNS = ("at", "retweet", "comment")
_KEYWORD_PATTERN = r"(?P<keyword>\d{1,18})"
_WEIGHTED_KEYWORD_PATTERN = (
    _KEYWORD_PATTERN + r"\s*:\s*(?P<weight>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"
)

DroppedRowCounts = Counter[tuple[str, str]]  # by (file name, reason)


@dataclass(frozen=True)
class _KeywordEntries:
    """Parallel arrays with one value per entry of a table's keyword lists."""

    row: Ints
    keyword_id: Ints
    weight: Floats

    def to_matrix(
        self, index_by_row: Ints, matrix_row_count: int, keyword_ids: Ints
    ) -> sparse.csr_array:
        """Build a weight matrix in which table row `i` becomes row `index_by_row[i]`."""
        coordinates = index_by_row[self.row], find_indices(keyword_ids, self.keyword_id)
        return _build_csr_matrix(self.weight, coordinates, (matrix_row_count, len(keyword_ids)))


def load_social_graph(
    files: FollowFiles, extra_user_ids: Sequence[pa.Array], dropped_counts: DroppedRowCounts
) -> SocialGraph:
    """Read the profiles, items, actions, follows and keywords.

    Args:
        files: The result of `find_files`.
        extra_user_ids: Ids of users to include even if they are in none of these files.
        dropped_counts: Updated in place with the number of duplicate rows.

    Raises:
        DataError: If a file has an invalid value or conflicting rows.
    """
    profiles = _read_deduplicated(files, "user_profile", ["user"], dropped_counts)
    items = _read_deduplicated(files, "item", ["item"], dropped_counts).sort_by("item")
    actions = _read_deduplicated(files, "user_action", ["user", "target"], dropped_counts)
    keyword_lists = _read_deduplicated(files, "user_key_word", ["user"], dropped_counts)
    edges = read_contest_file(files, "user_sns")
    _validate_counts(files["user_profile"], profiles, ["tweets"])
    _validate_counts(files["user_action"], actions, ACTION_COLUMNS)

    id_columns = (
        *extra_user_ids,
        edges["follower"],
        edges["followee"],
        actions["user"],
        actions["target"],
        profiles["user"],
        items["item"],
        keyword_lists["user"],
    )
    ids = np.unique(np.concatenate([pc.unique(column) for column in id_columns]))
    user_count = len(ids) + 1  # the last index is for an unknown user
    adjacency_shape = user_count, user_count

    def scatter_by_user(profile_values: Array) -> Ints:
        user_values = np.zeros(user_count, profile_values.dtype)
        user_values[find_indices(ids, profiles["user"])] = profile_values
        return user_values

    coordinates = find_indices(ids, edges["follower"]), find_indices(ids, edges["followee"])
    follows = _build_csr_matrix(np.ones(len(edges), bool), coordinates, adjacency_shape)
    dropped_counts["user_sns", "repeated"] = len(edges) - follows.nnz
    coordinates = find_indices(ids, actions["user"]), find_indices(ids, actions["target"])
    mentions, retweets, comments = (
        _build_csr_matrix(actions[name].to_numpy().astype(np.float32), coordinates, adjacency_shape)
        for name in ACTION_COLUMNS
    )

    user_keywords = _parse_user_keywords(files["user_key_word"], keyword_lists)
    item_keywords = _parse_item_keywords(files["item"], items)
    keyword_ids = np.union1d(user_keywords.keyword_id, item_keywords.keyword_id)
    birth_years = _parse_allowed_integers(profiles["born"], BIRTH_YEARS)
    genders = _parse_allowed_integers(profiles["gender"], (1, 2))
    return SocialGraph(
        ids=ids,
        birth_year=scatter_by_user(birth_years.astype(np.int16)),
        gender=scatter_by_user(genders.astype(np.int8)),
        tweets=scatter_by_user(profiles["tweets"].to_numpy()),
        follows=follows.astype(np.int8),
        mentions=mentions,
        retweets=retweets,
        comments=comments,
        keyword_ids=keyword_ids,
        keywords=user_keywords.to_matrix(
            find_indices(ids, keyword_lists["user"]), user_count, keyword_ids
        ),
        items=find_indices(ids, items["item"]),
        item_keywords=item_keywords.to_matrix(np.arange(len(items)), len(items), keyword_ids),
        categories=_encode_category_levels(items["category"]),
        category_names=items["category"].to_numpy(),
    )


def find_indices(ids: Ints, queries: pa.Array | Ints) -> Ints:
    """Return the index of each query in `ids`, or -1 if it is absent."""
    indices: Ints = np.asarray(pc.index_in(queries, pa.array(ids)).fill_null(-1))
    return indices


def split_lists(lists: pa.ChunkedArray, separator: str) -> tuple[Ints, pa.Array]:
    """Split each string in `lists`, and return the row index and text of every nonblank entry."""
    entry_lists = pc.split_pattern(lists.cast(pa.large_string()).combine_chunks(), separator)
    entries = pc.utf8_trim_whitespace(entry_lists.flatten())
    is_nonblank = pc.not_equal(entries, "")
    rows = pc.list_parent_indices(entry_lists).filter(is_nonblank).to_numpy()
    return rows, entries.filter(is_nonblank)


def _read_deduplicated(
    files: FollowFiles, name: str, key_columns: Sequence[str], dropped_counts: DroppedRowCounts
) -> pa.Table:
    """Read a file, drop exact duplicates, and reject distinct rows that have the same key."""
    table = read_contest_file(files, name)
    if len(table.group_by(key_columns).aggregate([])) == len(table):
        return table
    unique_rows = table.group_by(table.column_names).aggregate([])
    dropped_counts[name, "repeated"] = len(table) - len(unique_rows)
    key_counts = unique_rows.group_by(key_columns).aggregate([([], "count_all")])
    conflicts = key_counts.filter(pc.field("count_all") > 1)
    if len(conflicts):
        key = " and ".join(f"{column} {conflicts[column][0]}" for column in key_columns)
        raise DataError(f"{files[name]} has conflicting rows for {key}: keep only one")
    return unique_rows


def _validate_counts(file: StoragePath, table: pa.Table, columns: Sequence[str]) -> None:
    for column in columns:
        min_count = pc.min(table[column]).as_py() or 0
        if min_count < 0:
            raise DataError(f"{file}: {column} is a count and must be at least 0, not {min_count}")


def _parse_user_keywords(file: StoragePath, table: pa.Table) -> _KeywordEntries:
    """Parse lists of the form `keyword:weight;keyword:weight`."""
    rows, entries = split_lists(table["keywords"], ";")

    def reject_entries(is_invalid: Bools, problem: str) -> None:
        _reject_entries(file, table, rows[is_invalid], entries.filter(is_invalid), problem)

    matches = pc.extract_regex(entries, f"^{_WEIGHTED_KEYWORD_PATTERN}$")
    reject_entries(np.asarray(matches.is_null()), "does not have the form keyword_id:weight")
    keyword_ids = matches.field(0).cast(pa.int64()).to_numpy()
    weights = matches.field(1).cast(pa.float64()).to_numpy()
    reject_entries(weights > MAX_KEYWORD_WEIGHT, f"has a weight above {MAX_KEYWORD_WEIGHT:,}")
    reject_entries(
        np.bincount(rows)[rows] > MAX_KEYWORDS_PER_USER,
        f"is in a list of over {MAX_KEYWORDS_PER_USER:,} keywords",
    )
    return _KeywordEntries(rows, keyword_ids, weights)


def _parse_item_keywords(file: StoragePath, table: pa.Table) -> _KeywordEntries:
    """Parse lists of the form `keyword;keyword`. Each entry has weight 1 / list length."""
    rows, entries = split_lists(table["keywords"], ";")
    is_invalid = ~np.asarray(pc.match_substring_regex(entries, f"^{_KEYWORD_PATTERN}$"))
    problem = "is not an integer keyword id"
    _reject_entries(file, table, rows[is_invalid], entries.filter(is_invalid), problem)
    return _KeywordEntries(rows, entries.cast(pa.int64()).to_numpy(), 1 / np.bincount(rows)[rows])


def _reject_entries(
    file: StoragePath, table: pa.Table, rows: Ints, entries: pa.Array, problem: str
) -> None:
    """Raise `DataError` for the first of `entries`, if any. `rows` are their rows in `table`."""
    if len(rows):
        key = f"{table.column_names[0]} {table[0][rows[0]]}"
        raise DataError(f"{file}, {key}: {entries[0].as_py()[:40]!r} {problem}")


def _parse_allowed_integers(texts: pa.ChunkedArray, allowed_values: Sequence[int]) -> Ints:
    """Parse `texts`, mapping any other value to 0. The contest has birth years such as `0-3-`."""
    integer_texts = pc.replace_substring_regex(texts, r"\.0$", "")
    indices = pc.index_in(integer_texts, pa.array(map(str, allowed_values))).fill_null(-1)
    values: Ints = np.append(allowed_values, 0)[indices]
    return values


def _encode_category_levels(categories: pa.ChunkedArray) -> Ints:
    """Return (levels, items) codes of each prefix of `a.b.c.d`. The last level is the full path."""
    paths = pc.split_pattern(categories, ".")
    prefixes = [
        pc.binary_join(pc.list_slice(paths, 0, depth), ".") for depth in range(1, CATEGORY_LEVELS)
    ]
    return np.array([np.unique(names, return_inverse=True)[1] for names in (*prefixes, categories)])


def _build_csr_matrix(
    values: Array, coordinates: tuple[Ints, Ints], shape: tuple[int, int]
) -> sparse.csr_array:
    matrix = sparse.csr_array((values, coordinates), shape)
    matrix.eliminate_zeros()
    return matrix
