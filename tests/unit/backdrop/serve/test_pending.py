from dataclasses import replace

from backdrop.protocols.serving import PendingInteraction, VersionInfo
from backdrop.serve.pending import select_pending


def make_info(as_of, revision):
    return VersionInfo("model", "id", False, as_of, revision, is_realtime=True)


def test_select_pending_keeps_rows_that_an_earlier_version_can_read():
    versions = [make_info(200, 4), make_info(100, 1), make_info(0, 0)]
    times = [110, 150, 200, 199, 210]
    rows = [PendingInteraction(index, "u", "i", time) for index, time in enumerate(times, 1)]

    assert [row.sequence for row in select_pending(rows, versions)] == [2, 4, 5]
    assert select_pending(rows, versions[-1:]) == rows
    assert select_pending(rows, [replace(info, is_realtime=False) for info in versions]) == rows[4:]
