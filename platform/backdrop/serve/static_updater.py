"""The updater for a model that accepts no new rows."""

import time

from backdrop.protocols.serving import ModelVersion

READ_ONLY_MESSAGE = "this model takes no new rows: sweep on the newer files, and swap that run in"


class StaticModelUpdater:
    """A `ModelUpdater` that serves the offline version at the system time."""

    def __init__(self, version: ModelVersion) -> None:
        self._version = version
        self.start_time = version.start_time
        self.default_time = int(time.time())

    def get_offline_version(self) -> ModelVersion:
        self._version.warm_up()
        return self._version
