"""RecTools' first-stage models, refitted as time advances.

Their `recommend` methods return a top k from the history that they were fitted on. The reranker
reads their item similarities instead, which score every candidate from a request's own history.
"""

from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache, partial

import numpy as np
import pandas as pd
from implicit.als import AlternatingLeastSquares
from implicit.nearest_neighbours import CosineRecommender
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import (
    EASEModel,
    ImplicitALSWrapperModel,
    ImplicitItemKNNWrapperModel,
    PopularModel,
)
from scipy import sparse

from benchmarks.accuracy_peer.export import DAY, Export
from benchmarks.accuracy_peer.features import FirstStage, ItemSimilarity
from recsys.arrays import Floats, Ints

POPULARITY_DAYS = (3, 14, 60)
KNN_NEIGHBORS = 200
EASE_ITEMS = 1500  # fitting is cubic in the number of items
EASE_REGULARIZATION = 200.0
ALS_FACTORS = 32


class FirstStageFitter:
    """A fitter of the first stage, which keeps each similarity model until it is due a refit."""

    def __init__(self, export: Export) -> None:
        self._export = export
        self._similarity_fitters = {
            name: (refit_days * DAY, lru_cache(1)(partial(self._fit_similarity, fit_model)))
            for name, refit_days, fit_model in (
                ("knn", 1, self._fit_knn),
                ("ease", 7, self._fit_ease),
                ("als", 7, self._fit_als),
            )
        }

    def __call__(self, as_of: int) -> FirstStage:
        """Return models that were fitted only on purchases before `as_of`."""
        similarities = {
            name: fit(as_of - as_of % interval)
            for name, (interval, fit) in self._similarity_fitters.items()
        }
        return FirstStage(self._fit_popularity(as_of), similarities)

    def _fit_popularity(self, as_of: int) -> dict[str, Floats]:
        table = self._select_interactions(as_of)
        scores = {days: np.zeros(self._export.item_count) for days in POPULARITY_DAYS}
        if len(table):
            dataset = Dataset.construct(table)
            for days, item_scores in scores.items():
                model = PopularModel("n_users", period=timedelta(days)).fit(dataset)
                items, buyer_counts = model.popularity_list
                item_scores[_get_items(dataset)[items]] = buyer_counts / buyer_counts.sum()
        return {f"popular_{days}": item_scores for days, item_scores in scores.items()}

    def _fit_similarity(
        self, fit_model: Callable[[pd.DataFrame], ItemSimilarity], time: int
    ) -> ItemSimilarity:
        table = self._select_interactions(time).drop_duplicates(Columns.UserItem, keep="last")
        if table.empty:
            return ItemSimilarity(sparse.csr_array((self._export.item_count,) * 2))
        return fit_model(table)

    def _fit_knn(self, table: pd.DataFrame) -> ItemSimilarity:
        dataset = Dataset.construct(table)
        model = ImplicitItemKNNWrapperModel(CosineRecommender(KNN_NEIGHBORS, num_threads=1))
        return self._expand_matrix(model.fit(dataset).model.similarity, _get_items(dataset))

    def _fit_ease(self, table: pd.DataFrame) -> ItemSimilarity:
        recent_items = table[Columns.Item].tail(len(table) // 2 + 1).value_counts().index
        dataset = Dataset.construct(table[table[Columns.Item].isin(recent_items[:EASE_ITEMS])])
        weights = EASEModel(EASE_REGULARIZATION).fit(dataset).weight
        return self._expand_matrix(weights, _get_items(dataset))

    def _fit_als(self, table: pd.DataFrame) -> ItemSimilarity:
        dataset = Dataset.construct(table)
        als = AlternatingLeastSquares(
            ALS_FACTORS, regularization=20, alpha=10, iterations=8, num_threads=1, random_state=0
        )
        _, factors = ImplicitALSWrapperModel(als).fit(dataset).get_vectors()
        vectors = np.zeros((self._export.item_count, ALS_FACTORS), np.float32)
        vectors[_get_items(dataset)] = factors / np.linalg.norm(factors, axis=1)[:, None].clip(1e-9)
        return ItemSimilarity(vectors, is_factorized=True)

    def _expand_matrix(self, matrix: Floats | sparse.csr_matrix, items: Ints) -> ItemSimilarity:
        """Convert a similarity between `items` to one between all of the export's items."""
        entries = sparse.coo_array(matrix, dtype=np.float32)
        coordinates = items[entries.row], items[entries.col]
        return ItemSimilarity(
            sparse.csr_array((entries.data, coordinates), shape=(self._export.item_count,) * 2)
        )

    def _select_interactions(self, time: int) -> pd.DataFrame:
        history = self._export.history.select_before(time)
        return pd.DataFrame(
            {
                Columns.User: history.users,
                Columns.Item: history.items,
                Columns.Weight: 1.0,
                Columns.Datetime: history.times.astype("datetime64[s]"),
            }
        )


def _get_items(dataset: Dataset) -> Ints:
    """Return the export's item index for each of the dataset's internal ids."""
    items: Ints = dataset.item_id_map.external_ids
    return items
