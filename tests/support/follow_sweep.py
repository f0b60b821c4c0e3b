"""A small sweep of the follows task, and its expected test labels."""

from tests.support import reference_hybrid

FOLLOW_SWEEP_OVERRIDES = (
    "trials=2",
    "seeds=2",
    "variants=[hybrid,hybrid+learned,hybrid-potential]",
)


def read_test_labels(dataset_directory):
    """Return whether each offered item was accepted, by user id and item id."""
    labels_by_user = {}
    rows = reference_hybrid.read_rows(dataset_directory, "rec_log_test_labelled")
    for user_id, item_id, result, _ in rows:
        labels = labels_by_user.setdefault(user_id, {})
        labels[item_id] = labels.get(item_id) or result == "1"
    return labels_by_user
