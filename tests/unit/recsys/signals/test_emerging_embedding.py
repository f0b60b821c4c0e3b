import pytest

from recsys.signals import Past
from recsys.signals.boew import BoewSettings
from recsys.signals.emerging_embedding import EmergingEmbedding
from recsys.testing.factories import make_topical_stream
from tests.support import reference


def test_emerging_embedding_averages_vectors_of_emerging_words():
    stream = make_topical_stream(0, hours=100, posts=600)

    _, snapshot = EmergingEmbedding(BoewSettings(fp=3, bp=5)).step({}, Past(stream, 60))

    counts = [dict(enumerate(row)) for row in stream.count_dictionary_words(0, 60).T.tolist()]
    for column, hour in zip(snapshot.T, range(37, 61), strict=True):
        words = [word for word in range(60) if reference.is_emerging(counts[word], hour, 3, 5)]
        assert column == pytest.approx(stream.vectors[words].mean(axis=0), abs=1e-6)
