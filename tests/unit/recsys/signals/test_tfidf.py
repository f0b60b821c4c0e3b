import math

import numpy as np
import pytest

from recsys.signals import Past
from recsys.signals.tfidf import Tfidf, TfidfSettings
from recsys.testing.factories import make_topical_stream

STREAM = make_topical_stream(0, hours=100, posts=600)


def count_posts(word, hour):
    return STREAM.bits[STREAM.hours == hour, word].sum()


@pytest.mark.parametrize("now", [30, 90], ids=["window starts before stream", "window in stream"])
def test_tfidf_uses_nonempty_hours_as_documents(now):
    _, snapshot = Tfidf(TfidfSettings(window=48)).step({}, Past(STREAM, now))

    documents = [hour for hour in range(now - 48, now) if STREAM.bits[STREAM.hours == hour].any()]
    for word in range(60):
        document_frequency = sum(count_posts(word, hour) > 0 for hour in documents)
        idf = math.log(len(documents) / document_frequency) if document_frequency else 0
        expected = [count_posts(word, hour) * idf for hour in range(now - 24, now)]
        assert np.expm1(snapshot[word]) == pytest.approx(expected, abs=1e-4)
