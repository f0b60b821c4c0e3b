import numpy as np
import pytest
from safetensors.numpy import save

from backdrop.protocols.task import TrainingSpec, Variant
from backdrop.sweep.final_jobs import evaluate_checkpoints, retrain_model
from recsys.errors import ConfigError
from recsys.signals.snapshots import validate_snapshot

SPEC = TrainingSpec("boew", None, seed=2)


class NonFiniteTask:
    def fit(self, spec):
        yield validate_snapshot("boew", np.array([np.inf]), None)

    def predict_test_split(self, spec, weights):
        return validate_snapshot("boew", np.array([np.inf]), None)


def test_retrain_model_names_variant_and_seed_of_invalid_signal():
    variant = Variant("boew", "model", (), max_epochs=1, patience=1)

    with pytest.raises(ConfigError, match=r"best trial of boew .* seed 2: .*NaN or infinite"):
        retrain_model("boew", variant, SPEC, NonFiniteTask())


def test_evaluate_checkpoints_names_variant_of_invalid_signal():
    with pytest.raises(ConfigError, match=r"best trial of boew failed in the test period: .*NaN"):
        evaluate_checkpoints([(SPEC, save({}))], None, NonFiniteTask())
