from collections import Counter

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from recsys.text.counts import (
    POSTS_SCHEMA,
    WordCountMatrix,
    build_count_matrix,
    build_incidence_matrix,
    build_phrase_matrix,
    count_words_by_hour,
    select_frequent_words,
    stack_word_counts,
)

POST_ROWS = st.lists(st.tuples(st.integers(0, 5), st.lists(st.sampled_from("abcde"), unique=True)))


def make_posts_table(rows):
    records = [{"hour": hour, "words": words} for hour, words in rows]
    return pa.Table.from_pylist(records, POSTS_SCHEMA)


@given(POST_ROWS, POST_ROWS)
def test_count_and_incidence_matrices_match_naive_counts_on_sliced_table(first_rows, second_rows):
    posts = pa.concat_tables([make_posts_table(first_rows), make_posts_table(second_rows)]).slice(1)
    rows = (first_rows + second_rows)[1:]
    vocabulary = pa.array(["c", "a", "z"])

    counts = build_count_matrix(count_words_by_hour(posts), vocabulary, 0, 6)
    incidence = build_incidence_matrix(posts["words"], vocabulary)

    expected_counts = Counter((hour, word) for hour, words in rows for word in words)
    assert counts.toarray().tolist() == [
        [expected_counts[hour, word] for word in "caz"] for hour in range(6)
    ]
    assert incidence.toarray().tolist() == [[word in words for word in "caz"] for _, words in rows]


@given(st.lists(POST_ROWS, min_size=1, max_size=3))
def test_stack_word_counts_matches_naive_counts(rows_by_block):
    blocks = []
    for rows in rows_by_block:
        table = count_words_by_hour(make_posts_table(rows))
        words = table["word"].unique()
        blocks.append(WordCountMatrix(words, build_count_matrix(table, words, 0, 6)))

    counts = stack_word_counts(blocks, pa.array(["c", "a", "z"]))

    assert counts.toarray().tolist() == [
        [sum(start == hour and word in words for start, words in rows) for word in "caz"]
        for rows in rows_by_block
        for hour in range(6)
    ]


@given(POST_ROWS, st.lists(st.sampled_from(["a b", "c a", "b c d", "a z"]), unique=True))
def test_build_phrase_matrix_counts_posts_with_all_words(rows, phrases):
    def count_matches(hour, phrase):
        return sum(set(phrase.split()) <= set(words) for time, words in rows if time == hour)

    actual = build_phrase_matrix(make_posts_table(rows), pa.array(phrases, pa.string()), 0, 6)

    expected = [[count_matches(hour, phrase) for phrase in phrases] for hour in range(6)]
    assert actual.toarray().tolist() == expected


@given(st.lists(POST_ROWS, max_size=20), st.integers(1, 4))
def test_select_frequent_words_sorts_by_count_then_alphabetically(days, min_count):
    count_tables = (count_words_by_hour(make_posts_table(rows)) for rows in days)

    actual = select_frequent_words(count_tables, min_count)

    totals = Counter(word for rows in days for _, words in rows for word in words)
    frequent_words = [word for word, count in totals.items() if count >= min_count]
    assert actual.to_pylist() == sorted(frequent_words, key=lambda word: (-totals[word], word))
