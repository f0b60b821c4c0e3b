"""The two kinds of model behind one interface: a `Model`, and a network that the trainer fits."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from recsys.arrays import Array
from recsys.errors import ModelError
from recsys.evaluation.candidates import CandidateBatch
from recsys.evaluation.evaluator import Evaluator
from recsys.models.base import Model
from recsys.models.inputs import ModelInputs
from recsys.models.model_scorer import ModelScorer
from recsys.models.scorer import BoundScorer
from recsys.models.settings import NetworkSettings, RankSettings, TrainingProcedure, TrainSettings
from recsys.models.state import decode_state, encode_state
from recsys.models.training_data import TrainingData
from recsys.settings import Section, Settings
from recsys.training.batches import TrainingSet

if TYPE_CHECKING:  # torch takes seconds to load, and only workers need it
    from recsys.models.architecture import Architecture, InputShapes

Weights = Mapping[str, Array]


@dataclass(frozen=True)
class TrainingJob:
    """What a model is trained from. `reads_sales` is true if any of its signals reads sales."""

    inputs: ModelInputs
    training_set: TrainingSet
    settings: Settings
    seed: int
    reads_sales: bool = False


class Training(NamedTuple):
    """A model in training. `scorer` and `export_weights` reflect the last step of `epochs`."""

    scorer: BoundScorer
    epochs: Iterator[None]
    export_weights: Callable[[], Weights]

    def iter_validations(
        self, evaluator: Evaluator, batches: Sequence[CandidateBatch]
    ) -> Iterator[dict[str, float]]:
        """Train, and yield the metrics on `batches` after each epoch."""
        score_functions = [self.scorer.bind_requests(*batch.query) for batch in batches]
        for _ in self.epochs:
            scores = (compute_scores() for compute_scores in score_functions)
            yield evaluator.compute_means(evaluator.rank_scores(zip(batches, scores, strict=True)))


@dataclass(frozen=True, kw_only=True)
class ModelDefinition(ABC):
    """A model as the sweep and the server use it. The attributes are described at `Model`.

    Attributes:
        is_iterative: Whether it trains for up to `train.epochs` epochs, or in one step.
    """

    summary: str
    version: int = 1
    settings_type: type[Section] | None = None
    is_stochastic: bool = True
    is_baseline: bool = False
    baseline_signals: Sequence[str] = ()
    is_iterative: bool = True
    uses_gpu: bool = False

    def list_sections(self, reads_sales: bool) -> list[type[Section]]:
        """List the sections whose keys a trial can search, besides those of its signals."""
        return [self.settings_type] if self.settings_type else []

    @abstractmethod
    def start_training(self, job: TrainingJob) -> Training:
        """Create an untrained model."""

    @abstractmethod
    def load_scorer(self, inputs: ModelInputs, settings: Settings, weights: Weights) -> BoundScorer:
        """Restore a trained model, for the CPU."""

    def _get_constructor_arguments(self, settings: Settings) -> list[Any]:
        return [settings[self.settings_type]] if self.settings_type else []


@dataclass(frozen=True, kw_only=True)
class SelfTrainedDefinition(ModelDefinition):
    """The definition of a `Model`."""

    model_type: type[Model]

    @classmethod
    def from_type(cls, model_type: type[Model]) -> "SelfTrainedDefinition":
        return cls(
            model_type=model_type,
            summary=model_type.summary,
            version=model_type.version,
            settings_type=model_type.settings_type,
            is_stochastic=model_type.is_stochastic,
            is_baseline=model_type.is_baseline,
            baseline_signals=model_type.baseline_signals,
            is_iterative=inspect.isgeneratorfunction(inspect.unwrap(model_type.fit)),
        )

    def start_training(self, job: TrainingJob) -> Training:
        model = self.model_type(*self._get_constructor_arguments(job.settings))
        inputs = job.inputs.with_process_cache()
        scorer = ModelScorer(model, inputs)
        data = TrainingData(inputs, job.training_set.iter_candidates, job.seed)

        def iter_epochs() -> Iterator[None]:
            steps: Any = model.fit(data)
            if isinstance(steps, Iterator) and not self.is_iterative:
                raise ModelError(
                    "fit returned an iterator: write `yield from` in place of `return`"
                )
            # A model that has finished keeps its scores, so early stopping ends the trial.
            for _ in chain(steps, repeat(None)) if self.is_iterative else [None]:
                scorer.clear_cache()
                yield

        return Training(scorer, iter_epochs(), lambda: encode_state(model.save()))

    def load_scorer(self, inputs: ModelInputs, settings: Settings, weights: Weights) -> BoundScorer:
        model = self.model_type(*self._get_constructor_arguments(settings))
        model.load(decode_state(weights))
        return ModelScorer(model, inputs)


@dataclass(frozen=True, kw_only=True)
class NetworkDefinition(ModelDefinition):
    """The definition of an `Architecture`.

    Attributes:
        create_network: Returns the network for `InputShapes` and, if it has any, its settings.
        follows_paper: Whether a variant that reads no sales omits the `rank` extensions.
    """

    create_network: "Callable[..., Architecture]"
    follows_paper: bool = False
    uses_gpu: bool = True

    @classmethod
    def from_type(cls, network_type: "type[Architecture]") -> "NetworkDefinition":
        return cls(
            create_network=network_type,
            summary=network_type.summary,
            version=network_type.version,
            settings_type=network_type.settings_type,
        )

    def list_sections(self, reads_sales: bool) -> list[type[Section]]:
        """List the sections. A variant and its control have the same, and differ only in stream."""
        sections: list[type[Section]] = [TrainSettings]
        if reads_sales or not self.follows_paper:
            sections.append(RankSettings)
        return sections + super().list_sections(reads_sales)

    def start_training(self, job: TrainingJob) -> Training:
        from recsys.models.network_scorer import NetworkScorer
        from recsys.tensors import select_device
        from recsys.training.trainer import train_epochs

        create_network = self._bind_settings(job.settings)
        inputs = job.inputs.with_process_cache()
        scorer = NetworkScorer(create_network, inputs, seed=job.seed, device=select_device())
        procedure = self._select_procedure(job)
        train_settings = job.settings[TrainSettings]
        epochs = train_epochs(scorer, job.training_set, train_settings, job.seed, procedure)
        return Training(scorer, epochs, scorer.export_weights)

    def load_scorer(self, inputs: ModelInputs, settings: Settings, weights: Weights) -> BoundScorer:
        from recsys.models.inference import InferenceScorer

        return InferenceScorer(self._bind_settings(settings), inputs, weights)

    def _bind_settings(self, settings: Settings) -> "Callable[[InputShapes], Architecture]":
        arguments = self._get_constructor_arguments(settings)
        return lambda shapes: self.create_network(shapes, *arguments)

    def _select_procedure(self, job: TrainingJob) -> TrainingProcedure:
        rank = RankSettings(softmax=False, average=1)
        if RankSettings in self.list_sections(job.reads_sales):
            rank = job.settings[RankSettings]
        network = NetworkSettings()
        if self.settings_type and issubclass(self.settings_type, NetworkSettings):
            network = job.settings[self.settings_type]
        automatic_loss = "softmax" if rank.softmax else "bce"
        loss = automatic_loss if network.loss == "auto" else network.loss
        return TrainingProcedure(loss, network.weight_decay, rank.average)


def define_model(model_class: Any) -> ModelDefinition:
    """Return the definition of a subclass of `Model` or of `Architecture`."""
    if issubclass(model_class, Model):
        return SelfTrainedDefinition.from_type(model_class)
    return NetworkDefinition.from_type(model_class)
