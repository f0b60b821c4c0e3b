"""The contract of a `Model` or an `Architecture`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, ClassVar

import numpy as np

from recsys.arrays import Floats, Ints
from recsys.models.inputs import ModelInputs
from recsys.models.scorer import BoundScorer
from recsys.registry import BUILTIN_REGISTRY
from recsys.settings import Settings
from recsys.signals.snapshots import Snapshots, validate_snapshot
from recsys.testing.scenario import SEGMENT_COUNT, SEGMENT_HOURS, Scenario, create_settings
from recsys.training.batches import TrainingSet
from recsys.training.definitions import ModelDefinition, Training, TrainingJob, define_model

EPOCH_COUNT = 2
SEGMENT = 9  # in the test period
USERS = np.array([3, 7, 7, 12, 30])  # the last is an unknown user
CANDIDATES = np.random.default_rng(0).permuted(np.tile(np.arange(40), (5, 1)), axis=1)[:, :25]


class ModelContract:
    """Tests of the class `model`, with the built-in `signals`, and `settings` by key."""

    model: ClassVar[type]
    signals: ClassVar[Sequence[str]] = ("shop", "boew", "buzz")
    settings: ClassVar[Mapping[str, Any]] = {}

    def test_model_scores_every_candidate(self) -> None:
        """The candidates include items that training didn't know, and one user is unknown."""
        control_signals = [
            name for name in self.signals if BUILTIN_REGISTRY.signals[name].reads != "posts"
        ]
        for signals in (self.signals, control_signals):
            scores = _compute_scores(self._train(Scenario.generate(), signals).scorer)

            assert np.isfinite(scores).all(), "a score is NaN or infinite"

    def test_model_is_deterministic_for_seed(self) -> None:
        other_seed = 0 if self._definition.is_stochastic else 1

        _assert_same_scores(
            _compute_scores(self._train(Scenario.generate(), self.signals, other_seed).scorer),
            _compute_scores(self._train(Scenario.generate(), self.signals).scorer),
            "two trainings differ: seed everything from `data.seed`, with is_stochastic = True",
        )

    def test_model_keeps_scores_after_save_and_load(self) -> None:
        training = self._train(Scenario.generate(), self.signals)

        _assert_same_scores(
            _compute_scores(self._load(training, training.scorer.inputs)),
            _compute_scores(training.scorer),
            "the loaded model scores differently",
        )

    def test_model_training_does_not_read_future(self) -> None:
        scenario = Scenario.generate()
        training_end = scenario.shop_data.shop.timeline.validation * SEGMENT_HOURS
        training = self._train(scenario, self.signals)
        other_training = self._train(scenario.replace_future(training_end), self.signals)

        _assert_same_scores(
            _compute_scores(self._load(other_training, training.scorer.inputs)),
            _compute_scores(self._load(training, training.scorer.inputs)),
            "what the model learns depends on data from after the training period",
        )

    def test_model_scoring_does_not_read_future(self) -> None:
        scenario = Scenario.generate()
        training = self._train(scenario, self.signals)
        other_scenario = scenario.replace_future(SEGMENT * SEGMENT_HOURS)

        _assert_same_scores(
            _compute_scores(self._load(training, self._build_inputs(other_scenario, self.signals))),
            _compute_scores(self._load(training, training.scorer.inputs)),
            "a score depends on data from the request's own segment or later",
        )

    def test_model_ignores_other_requests(self) -> None:
        """Other requests in a segment reveal who buys in it, and what."""
        training = self._train(Scenario.generate(), self.signals)
        inputs = training.scorer.inputs

        separate_scores = [
            _compute_scores(self._load(training, inputs), USERS[[row]], CANDIDATES[[row]])
            for row in range(len(USERS))
        ]

        _assert_same_scores(
            np.vstack(separate_scores),
            _compute_scores(self._load(training, inputs)),
            "a score depends on the other requests, which are in the future for some of them",
        )

    def test_model_ignores_earlier_calls(self) -> None:
        training = self._train(Scenario.generate(), self.signals)
        used_scorer = self._load(training, training.scorer.inputs)
        for segment in (SEGMENT, SEGMENT + 2):
            used_scorer.score(segment, USERS, CANDIDATES[::-1])

        _assert_same_scores(
            _compute_scores(used_scorer),
            _compute_scores(self._load(training, training.scorer.inputs)),
            "a score depends on earlier calls, which may have been for later times",
        )

    def test_model_ignores_candidate_order(self) -> None:
        scorer = self._train(Scenario.generate(), self.signals).scorer

        _assert_same_scores(
            _compute_scores(scorer, USERS, np.flip(CANDIDATES, axis=1).copy())[:, ::-1],
            _compute_scores(scorer),
            "a score depends on the candidate's column. In training, column 0 is the purchase",
        )

    def test_model_keeps_scores_when_server_adds_ids(self) -> None:
        scenario = Scenario.generate()
        training = self._train(scenario, self.signals)
        inputs = training.scorer.inputs
        new_inputs = self._build_inputs(scenario.prepend_ids(), self.signals)
        new_inputs = replace(new_inputs, codes=inputs.codes.reindex(inputs.shop, new_inputs.shop))

        _assert_same_scores(
            _compute_scores(self._load(training, new_inputs), USERS + 1, CANDIDATES + 1),
            _compute_scores(training.scorer),
            "a score depends on the value of a code that training didn't know",
        )

    @property
    def _definition(self) -> ModelDefinition:
        return define_model(self.model)

    @property
    def _settings(self) -> Settings:
        sections = BUILTIN_REGISTRY.list_sections() + self._definition.list_sections(True)
        return create_settings(sections, self.settings)

    def _build_inputs(self, scenario: Scenario, signals: Sequence[str]) -> ModelInputs:
        hours = range(0, SEGMENT_COUNT * SEGMENT_HOURS, SEGMENT_HOURS)
        snapshots: Snapshots = {}
        definition = self._definition
        for name in definition.baseline_signals if definition.is_baseline else signals:
            signal = self._settings.build_component(BUILTIN_REGISTRY.signals[name])
            series = {
                segment: validate_snapshot(name, output, scenario.shop_data)
                for segment, (_, output) in enumerate(scenario.run_signal(signal, hours))
            }
            snapshots = {**snapshots, name: series}
        return ModelInputs.from_shop(scenario.shop_data, scenario.features, snapshots)

    def _train(self, scenario: Scenario, signals: Sequence[str], seed: int = 0) -> Training:
        inputs = self._build_inputs(scenario, signals)
        training_set = TrainingSet.from_shop(inputs.shop, inputs.features)
        job = TrainingJob(inputs, training_set, self._settings, seed)
        training = self._definition.start_training(job)
        list(islice(training.epochs, EPOCH_COUNT))
        return training

    def _load(self, training: Training, inputs: ModelInputs) -> BoundScorer:
        return self._definition.load_scorer(inputs, self._settings, training.export_weights())


def _compute_scores(
    scorer: BoundScorer, users: Ints = USERS, candidates: Ints = CANDIDATES
) -> Floats:
    return scorer.score(SEGMENT, users, candidates)


def _assert_same_scores(actual: Floats, expected: Floats, fault: str) -> None:
    """Allow only float32's rounding errors, at the scale of a typical score."""
    tolerance = 1e-4 * float(np.median(np.abs(expected)))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=tolerance, err_msg=fault)
