"""Selection between a bundle's evaluated model and its refit, by the time of a query."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

from backdrop.protocols.recommendation import Query, Recommendation
from backdrop.protocols.serving import PendingInteraction
from backdrop.tasks.purchases.bundle import PurchaseBundle
from backdrop.tasks.purchases.recommender import PurchaseRecommender


@dataclass(frozen=True, kw_only=True)
class RefitRecommender(PurchaseRecommender):
    """Answers with `refit` from the end of its training, and earlier with the evaluated model.

    No query is therefore answered by a model that was trained on later purchases.
    """

    refit: PurchaseRecommender

    def prepare_for_replicas(self) -> Self:
        # The prepared refit must not be used here, or it would have a scorer when it is pickled.
        return replace(super().prepare_for_replicas(), refit=self.refit.prepare_for_replicas())

    def warm_up(self) -> None:
        super().warm_up()
        self.refit.warm_up()

    def recommend(
        self,
        query: Query,
        timestamp: int,
        excluded_item_ids: Collection[str] = (),
        interactions: Sequence[PendingInteraction] = (),
    ) -> Recommendation:
        if timestamp >= self.refit.start_time:
            return self.refit.recommend(query, timestamp, excluded_item_ids, interactions)
        return super().recommend(query, timestamp, excluded_item_ids, interactions)


def create_offline_recommender(
    evaluated: PurchaseBundle, refit: PurchaseBundle | None, infers_items: bool = False
) -> PurchaseRecommender:
    """Return the recommender for the run's own data. `infers_items` is as in `ParsingOptions`."""
    recommender = replace(PurchaseRecommender.from_bundle(evaluated), infers_items=infers_items)
    if refit is None:
        return recommender
    return RefitRecommender(
        **vars(recommender), refit=create_offline_recommender(refit, None, infers_items)
    )
