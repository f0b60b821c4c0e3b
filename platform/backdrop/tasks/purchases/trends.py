"""The emerging words and the word graph of a stream at one hour."""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from backdrop.ingest.stored_stream import StoredStream
from recsys.signals import Past
from recsys.signals.boew import BoewSettings, detect_emerging_words
from recsys.signals.graph import GraphSettings
from recsys.text.counts import build_count_matrix


class EmergingWord(NamedTuple):
    """A word with its posts per hour in the foreground and background periods.

    `z_score` measures the change in the word's share of the stream. Raw counts would rank the
    most common words first every evening.
    """

    word: str
    foreground_rate: float
    background_rate: float
    z_score: float


def find_emerging_words(
    stream: StoredStream, hour: int, max_count: int | None = None
) -> list[EmergingWord]:
    """Return the words emerging before `hour`, by descending z-score, in the dictionary or not."""
    settings = stream.settings[BoewSettings]
    fp, bp = settings.fp, settings.bp  # the hours in the foreground and background periods
    # A word that is absent from the foreground can't be emerging.
    words = pc.unique(stream.corpus.read_word_counts(hour - fp, hour)["word"]).sort()
    start_hour = hour - fp - bp
    table = stream.corpus.read_word_counts(start_hour, hour)
    counts = build_count_matrix(table, words, start_hour, hour).toarray()  # (bp + fp, word_count)
    foreground_rates = counts[bp:].mean(axis=0)
    background_rates = counts[:bp].mean(axis=0)

    # Under the null hypothesis, each word's foreground count is binomial with this probability.
    foreground_counts = counts[bp:].sum(axis=0)
    foreground_fraction = foreground_counts.sum() / (pc.sum(table["posts"]).as_py() or 1)
    expected_counts = counts.sum(axis=0) * foreground_fraction
    variances = expected_counts * (1 - foreground_fraction)
    z_scores = (foreground_counts - expected_counts) / np.sqrt(variances + 1)

    indices = np.flatnonzero(detect_emerging_words(counts, fp, bp)[0])
    order = np.lexsort((-foreground_rates[indices], -z_scores[indices]))
    return [
        EmergingWord(
            words[index].as_py(),
            float(foreground_rates[index]),
            float(background_rates[index]),
            float(z_scores[index]),
        )
        for index in indices[order][:max_count]
    ]


def find_graph_edges(stream: StoredStream, hour: int) -> list[tuple[str, str, float]]:
    """Return (word, word, mutual information) for the dictionary's edges, strongest first."""
    graph = stream.settings[GraphSettings]
    edges = Past(stream, hour).pairs(graph.window, graph.min_count).filter_by_threshold(graph.phi)
    order = np.argsort(-edges.mi, kind="stable")
    first_words = stream.dictionary.take(edges.first[order]).to_pylist()
    second_words = stream.dictionary.take(edges.second[order]).to_pylist()
    return list(zip(first_words, second_words, edges.mi[order].tolist(), strict=True))
