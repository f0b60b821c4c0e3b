"""Models, and the interfaces for your own: `Model` here, and `architecture.Architecture`."""

from recsys.models.base import Model, ModelState
from recsys.models.requests import Requests
from recsys.models.training_data import TrainingData

__all__ = ["Model", "ModelState", "Requests", "TrainingData"]
