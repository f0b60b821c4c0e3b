"""The training table, in bounded memory."""

from collections import deque

import numpy as np

from recsys.arrays import Bools
from recsys.models.lightgbm.context import MAX_CONTEXT_COLUMNS, ContextProjection
from recsys.models.requests import Requests
from recsys.models.training_data import Examples, TrainingData

MAX_ROW_VALUES = 256  # a wider table has proportionally fewer rows than `max_rows`
MAX_BATCH_VALUES = 2**22
MAX_BATCH_REQUESTS = 1024  # a batch compares each of its users with each of its items


def build_training_table(
    data: TrainingData, negatives: int, max_rows: int
) -> tuple[Examples, ContextProjection]:
    """Return the examples of the latest purchases, and the projection of their context.

    Features are computed only for the purchases that are kept. A purchase with no negative is
    omitted, since no ranking loss depends on it, so the table may be empty.
    """
    first_request, _ = next(data.iter_requests(negatives=1, batch_size=1))
    max_width = first_request.stack_features(np.zeros(MAX_CONTEXT_COLUMNS, np.float32)).shape[2]
    max_rows = max_rows * MAX_ROW_VALUES // max(max_width, MAX_ROW_VALUES)
    # At most a tenth of `max_rows`, since the oldest batches are dropped whole.
    batch_rows = min(MAX_BATCH_VALUES // max_width, max_rows // 10)
    batch_size = min(max(1, batch_rows // (1 + negatives)), MAX_BATCH_REQUESTS)

    batches: deque[tuple[Requests, Bools]] = deque()
    row_count = 0
    for requests, valid_mask in data.iter_requests(negatives, batch_size):
        row_mask = valid_mask & valid_mask[:, 1:].any(axis=1, keepdims=True)
        if row_mask.any():
            batches.append((requests, row_mask))
            row_count += int(row_mask.sum())
        while row_count > max_rows and len(batches) > 1:
            row_count -= int(batches.popleft()[1].sum())

    projection = ContextProjection.from_requests([batch for batch, _ in batches] or [first_request])
    width = projection.compute_features(first_request).shape[2]
    features = np.empty((row_count, width), np.float32)
    labels = np.zeros(row_count, np.int64)
    group_sizes = [np.zeros(0, np.int64)]
    rng = np.random.default_rng([data.seed, 1])  # independent of the negatives
    start = 0
    while batches:  # popping frees each batch's cached features
        requests, row_mask = batches.popleft()
        # LightGBM ranks tied rows by position, so the purchase gets a random one in its group.
        columns = rng.permuted(np.indices(row_mask.shape)[1], axis=1)
        request_rows, positions = np.take_along_axis(row_mask, columns, axis=1).nonzero()
        columns = columns[request_rows, positions]
        rows = slice(start, start + len(columns))
        features[rows] = projection.compute_features(requests)[request_rows, columns]
        labels[rows] = columns == 0
        group_sizes.append(row_mask.sum(axis=1)[row_mask[:, 0]])
        start = rows.stop
    return Examples(features, labels, np.concatenate(group_sizes)), projection
