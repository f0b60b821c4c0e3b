from recsys.data.times import DAY
from tests.support.format_1 import DIRECTORY, get_served_bundle
from tests.support.updater_harness import UpdaterHarness, compute_scores


def test_delete_before_keeps_backdated_withdrawal_of_fed_item(tmp_path):
    bundle = DIRECTORY / "purchase_run" / "models" / "newest"
    harness = UpdaterHarness(bundle, tmp_path, replay=False)
    now = harness.now
    row = {"item_id": "new", "text": "傘"}
    harness.send_rows("items", [row], exported_at=1)
    assert ("nobody", "new") in compute_scores(harness.advance_to(now), now)
    harness.send_rows("items", [row | {"available_until": "2010-01-01T00:00:00+09:00"}])
    harness.advance_to(now)

    harness.send_rows("items", [row], exported_at=1)

    assert ("nobody", "new") not in compute_scores(harness.advance_to(now), now)


def test_catalog_uses_text_of_future_listing_once_it_starts(tmp_path):
    harness = UpdaterHarness(get_served_bundle(), tmp_path, replay=False)
    now = harness.now
    first = {"item_id": "a", "text": "傘", "available_from": now, "available_until": now + DAY}
    second = {"item_id": "a", "text": "長靴", "available_from": now + 2 * DAY}
    harness.send_rows("items", [first, second, first | {"item_id": "b"}, second | {"item_id": "c"}])

    def get_vectors(timestamp):
        bundle = harness.advance_to(timestamp).bundle
        return dict(zip(bundle.shop.items.ids, bundle.features.items.tolist(), strict=True))

    before = get_vectors(now)
    after = get_vectors(now + 2 * DAY)

    assert before["a"] == before["b"] != before["c"] == after["a"]
