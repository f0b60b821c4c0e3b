import math

import numpy as np
import pytest

from recsys.signals import Past
from recsys.signals.bow import Bow, BowSettings
from recsys.testing.factories import make_topical_stream


@pytest.mark.parametrize(("segment_count", "start_hour"), [(1, 54), (3, 42)])
def test_bow_counts_words_in_last_segments(segment_count, start_hour):
    stream = make_topical_stream(0, hours=100, posts=600)

    _, snapshot = Bow(BowSettings(segment_count)).step({}, Past(stream, 60))

    expected = stream.bits[(start_hour <= stream.hours) & (stream.hours < 60)].sum(axis=0)
    assert np.expm1(snapshot * math.sqrt(60)) == pytest.approx(expected, abs=1e-4)
