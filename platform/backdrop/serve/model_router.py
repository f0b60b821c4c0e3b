"""Selection of the model version that answers a query."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from backdrop.protocols.evidence import ModelEvidence
from backdrop.protocols.recommendation import Query, Recommendation
from backdrop.protocols.serving import ModelVersion, PendingInteraction
from backdrop.serve.clock import MAX_CLOCK_SKEW_SECONDS, ServerClock
from backdrop.serve.messages import RecommendRequest
from backdrop.serve.pending import select_pending
from recsys.data.times import MAX_TIMESTAMP, format_time
from recsys.errors import DataError
from recsys.io.timestamps import parse_time


class ModelVersionRouter:
    """A replica's model versions. Exactly one version computes each response.

    Args:
        versions: Versions of one model, latest first. The last is the offline version.
        clock: Gives the time for a request with no `at`.
        interactions: Logged interactions. Those that no version needs are ignored.
    """

    def __init__(
        self,
        versions: Sequence[ModelVersion],
        clock: ServerClock,
        interactions: Iterable[PendingInteraction],
    ) -> None:
        self.versions = versions
        self.clock = clock
        self.evidence = ModelEvidence()
        self._interactions_by_user: dict[str, list[PendingInteraction]] = defaultdict(list)
        self.interactions: list[PendingInteraction] = []
        self.add_interactions(select_pending(interactions, [version.info for version in versions]))

    @property
    def latest_version(self) -> ModelVersion:
        return self.versions[0]

    def add_interactions(self, interactions: Iterable[PendingInteraction]) -> None:
        for interaction in interactions:
            self.interactions.append(interaction)
            self._interactions_by_user[interaction.user_id].append(interaction)

    def handle_request(self, request: RecommendRequest) -> Recommendation:
        if request.at is None:
            timestamp = self.clock.get_time()
            version = self.latest_version
        else:
            timestamp = parse_time(request.at, self.latest_version.timezone, "at")
            version = self._select_version(timestamp)
        excluded_item_ids = []
        if request.exclude_bought:
            # With no `at`, every interaction counts: the client's clock may be slightly ahead.
            before = MAX_TIMESTAMP if request.at is None else timestamp
            excluded_item_ids = self._list_purchased_items(request.user_id, before)
        query = Query(request.user_id, request.k, request.candidates, request.user, request.explain)
        # Once there is a live version, the offline one answers from the run's data alone.
        is_superseded = version is self.versions[-1] and version is not self.latest_version
        interactions = () if is_superseded else self.interactions
        recommendation = version.recommend(query, timestamp, excluded_item_ids, interactions)
        return self.evidence.apply_to(recommendation)

    def _list_purchased_items(self, user_id: str, before: int) -> list[str]:
        pending_item_ids = [
            interaction.item_id
            for interaction in self._interactions_by_user.get(user_id, [])
            if interaction.time < before
        ]
        return self.latest_version.list_purchased_items(user_id, before) + pending_item_ids

    def _select_version(self, timestamp: int) -> ModelVersion:
        """Return the latest version that starts by `timestamp`, so that no later event leaks in."""
        *live_versions, offline_version = self.versions
        now = self.clock.get_time()
        if self.latest_version.start_time > now and timestamp > now - MAX_CLOCK_SKEW_SECONDS:
            return self.latest_version  # a run's data can end in a segment that is about to start
        for version in live_versions:
            if version.start_time <= timestamp:
                return version
        if live_versions and timestamp >= offline_version.end_time:
            live_start = format_time(live_versions[-1].start_time, offline_version.timezone)
            offline_end = format_time(offline_version.end_time, offline_version.timezone)
            raise DataError(
                f"at must be {live_start} or later, or else before {offline_end}: "
                "no snapshot is kept for the time between"
            )
        return offline_version
