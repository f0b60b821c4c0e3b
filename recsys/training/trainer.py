"""The training loop of a `NetworkScorer`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from recsys.errors import ModelError
from recsys.models.network_scorer import NetworkScorer
from recsys.models.settings import TrainingProcedure, TrainSettings
from recsys.tensors import flush_denormals, to_tensor
from recsys.training.adamw import AdamW
from recsys.training.batches import TrainingBatch, TrainingSet
from recsys.training.cuda_graph import CudaGraphStep, supports_cuda_graph
from recsys.training.ema import ExponentialMovingAverage
from recsys.training.losses import LOSSES, LossFunction

SCALER_BATCH_SIZE = 64
PAPER_PROCEDURE = TrainingProcedure()

BackwardStep = Callable[[TrainingBatch], None]


def make_backward_step(
    scorer: NetworkScorer, training_set: TrainingSet, loss_function: LossFunction
) -> BackwardStep:
    """Return a function that sets the network's gradients for a batch of `training_set`."""
    all_user_vectors = to_tensor(training_set.user_vectors, scorer.device)

    def compute_gradients(batch: TrainingBatch) -> None:
        purchase_indices = to_tensor(batch.purchase_indices, scorer.device)
        user_vectors = all_user_vectors.index_select(0, purchase_indices)
        requests = scorer.build_requests(*batch.query, user_vectors)
        logits = scorer.compute_logits(requests)
        scorer.network.zero_grad()
        loss_function(logits, to_tensor(batch.weights, scorer.device)).backward()

    return compute_gradients


def train_epochs(
    scorer: NetworkScorer,
    training_set: TrainingSet,
    settings: TrainSettings,
    seed: int,
    procedure: TrainingProcedure = PAPER_PROCEDURE,
) -> Iterator[None]:
    """Train the network in place, yielding after each epoch.

    At each yield and after the last epoch, it has the averaged weights and is in evaluation mode.
    """
    if scorer.shapes.has_signal_features:
        _fit_scalers(scorer, training_set, seed)

    loss_function = LOSSES[procedure.loss]
    compute_gradients: BackwardStep
    if scorer.device.type == "cuda" and supports_cuda_graph(scorer):
        compute_gradients = CudaGraphStep(scorer, training_set, settings, loss_function)
    else:
        compute_gradients = make_backward_step(scorer, training_set, loss_function)

    rng = np.random.default_rng(seed)
    parameters = list(scorer.network.parameters())
    if not parameters:
        raise ModelError("the architecture has no parameter to train: subclass Model instead")
    optimizer = AdamW(parameters, settings.lr, procedure.weight_decay)
    average = ExponentialMovingAverage(parameters, procedure.average_span)
    for epoch_index in range(settings.epochs):
        with flush_denormals(), _enter_training_mode(scorer, seed, epoch_index):
            for batch in training_set.iter_batches(settings.negatives, settings.batch, rng):
                compute_gradients(batch)
                optimizer.update_parameters()
                average.update()
        average.swap_parameters()
        yield
        average.swap_parameters()
    average.swap_parameters()


@contextmanager
def _enter_training_mode(scorer: NetworkScorer, seed: int, epoch_index: int) -> Iterator[None]:
    """Enable dropout with a seeded generator, and restore the global random state afterward."""
    epoch_seed = int(np.random.SeedSequence([seed, epoch_index]).generate_state(1)[0])
    is_cuda = scorer.device.type == "cuda"
    with torch.random.fork_rng(devices=[scorer.device] if is_cuda else []):
        torch.default_generator.manual_seed(epoch_seed)
        if is_cuda:
            torch.cuda.manual_seed(epoch_seed)
        scorer.network.train()
        yield
        scorer.network.eval()


def _fit_scalers(scorer: NetworkScorer, training_set: TrainingSet, seed: int) -> None:
    """Fit to one batch from every segment, so that a feature that is rarely nonzero is sampled."""
    batches = training_set.iter_batches(1, SCALER_BATCH_SIZE, np.random.default_rng(seed))
    batch_by_segment = {batch.segment: batch for batch in batches}
    scorer.fit_scalers(batch.query for batch in batch_by_segment.values())
