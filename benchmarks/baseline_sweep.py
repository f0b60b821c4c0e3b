"""The search baseline: a script that tokenizes once, then builds snapshots in every trial.

It reuses Backdrop's readers, word vectors, sampling, sparse pair counts and pruner.
"""

from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import optuna
import pyarrow as pa
import torch
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search.optuna import OptunaSearch

from backdrop.config.search_space import SearchSpace, SweepSettings
from backdrop.protocols.task import Variant
from backdrop.sweep.pruning import create_pruner
from backdrop.sweep.sampling import to_distribution
from backdrop.tasks.purchases.evaluation import OBJECTIVE
from benchmarks.harness import count_cores
from benchmarks.synthetic_data import InMemoryDataset
from recsys.evaluation.candidates import build_sampled_candidates
from recsys.models.architecture import InputShapes
from recsys.models.neumf.network import NeuMF
from recsys.models.neumf.settings import NeumfSettings
from recsys.models.settings import TrainSettings
from recsys.settings import Settings
from recsys.signals.boew import Boew
from recsys.training.batches import TrainingSet
from tests.support import reference
from tests.support.training_factories import create_evaluator


def run_baseline_search(directory: Path, space: SearchSpace, variant: Variant) -> dict[str, Any]:
    with ProcessPoolExecutor(count_cores(), get_context("fork")) as pool:

        def tokenize_texts(texts: Sequence[str]) -> pa.Array:
            return pa.array(
                pool.map(reference.extract_nouns, texts, chunksize=2000), pa.list_(pa.string())
            )

        dataset = InMemoryDataset.read(directory, tokenize_texts)
    distributions = {
        key: to_distribution(space.search[key])
        for key in variant.setting_keys
        if key in space.search
    }
    defaults = {key: space.settings.to_flat_dict()[key] for key in distributions}
    results = tune.Tuner(
        tune.with_parameters(_train_trial, dataset=dataset, defaults=space.settings),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(distributions, "best", "max", [defaults], seed=0),
            scheduler=_OptunaPruningScheduler(variant, space.settings[SweepSettings].pruner),
            num_samples=space.settings[SweepSettings].trials,
            max_concurrent_trials=count_cores(),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=str(directory / "tune"), verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    trials = results.get_dataframe()
    best = results.get_best_result("best", "max")
    epochs = int(trials["training_iteration"].sum())
    return {OBJECTIVE: float(trials["best"].max()), "params": best.config, "epochs": epochs}


def _train_trial(config: dict[str, Any], dataset: InMemoryDataset, defaults: Settings) -> None:
    settings = defaults.replace_values(config)
    shop = dataset.shop_data.shop
    features = dataset.features
    signals = {"boew": Boew, "iegcn": reference.EdgeListIegcn}
    snapshots = {
        name: dataset.compute_snapshots(settings.build_component(signal_class))
        for name, signal_class in signals.items()
    }
    torch.set_flush_denormal(True)
    torch.manual_seed(0)
    shapes = {name: series[0].shape for name, series in snapshots.items()}
    input_shapes = InputShapes(features.user_size, features.items.shape[1], snapshot_shapes=shapes)
    network = NeuMF(input_shapes, NeumfSettings())
    model = reference.ReferenceModel(network, shop, features, snapshots)
    best = 0.0
    evaluator = create_evaluator(shop, "validation")
    requests = build_sampled_candidates(shop, "validation", 0)
    for _ in model.train(TrainingSet.from_shop(shop, features), settings[TrainSettings], 0):
        best = max(
            best, evaluator.compute_means(evaluator.rank_requests(model, requests))[OBJECTIVE]
        )
        tune.report({"best": best})


class _OptunaPruningScheduler(FIFOScheduler):
    """Applies Optuna's pruner, which Tune does not call, through a separate study."""

    def __init__(self, variant: Variant, pruner_name: str) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        pruner = create_pruner(pruner_name, variant.max_epochs)
        self._study = optuna.create_study(direction="maximize", pruner=pruner)
        self._epochs = variant.max_epochs
        self._trials: dict[str, optuna.Trial] = {}

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        epoch = result["training_iteration"]
        if epoch == 1:
            self._trials[trial.trial_id] = self._study.ask()
        optuna_trial = self._trials[trial.trial_id]
        optuna_trial.report(result["best"], epoch)
        if epoch == self._epochs:
            self._study.tell(optuna_trial, result["best"])
        elif optuna_trial.should_prune():
            self._study.tell(optuna_trial, state=optuna.trial.TrialState.PRUNED)
        else:
            return self.CONTINUE
        return self.STOP
