import numpy as np
import pytest
import torch

from recsys.models.settings import TrainSettings
from recsys.training.batches import TrainingSet
from recsys.training.cuda_graph import CudaGraphStep
from recsys.training.losses import compute_pointwise_loss, compute_softmax_loss
from recsys.training.trainer import make_backward_step
from tests.support.training_factories import make_ragged_model


@pytest.mark.parametrize("loss_function", [compute_pointwise_loss, compute_softmax_loss])
def test_cuda_graph_step_matches_unpadded_gradients(loss_function):
    """With a GPU, the graph is captured and replayed."""
    padded_model, _ = make_ragged_model()
    eager_model, _ = make_ragged_model()
    training_set = TrainingSet.from_shop(eager_model.inputs.shop, eager_model.inputs.features)
    settings = TrainSettings(batch=30)
    run_padded_step = CudaGraphStep(padded_model, training_set, settings, loss_function)
    run_eager_step = make_backward_step(eager_model, training_set, loss_function)

    rng = np.random.default_rng(0)
    for batch in training_set.iter_batches(settings.negatives, settings.batch, rng):
        run_padded_step(batch)
        run_eager_step(batch)
        actual = [parameter.grad for parameter in padded_model.network.parameters()]
        expected = [parameter.grad for parameter in eager_model.network.parameters()]
        torch.testing.assert_close(actual, expected, atol=1e-6, rtol=1e-4)
