"""Contract tests for plug-ins. Subclass one in a test file, name the class, and run pytest."""

from recsys.testing.metric_contract import MetricContract
from recsys.testing.model_contract import ModelContract
from recsys.testing.signal_contract import SignalContract

__all__ = ["MetricContract", "ModelContract", "SignalContract"]
