"""Times a `base` epoch, including sampling, against RecBole's NeuMF in its own environment."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.environments import ensure_environment
from benchmarks.epochs import SETTINGS, TrainingInputs, run_backdrop_epochs, time_first_epoch
from benchmarks.harness import BenchmarkOptions, BenchmarkResult, Measurement, run_in_subprocess
from benchmarks.synthetic_data import InMemoryDataset
from recsys.data.shop import Shop
from recsys.models.neumf.settings import NeumfSettings

POST_SCALE = 0.05  # posts only serve to fit word vectors
PYTHONS = "python3.11", "python3.12"  # RecBole needs NumPy 1, which has no build for later ones
REQUIREMENTS = (
    "torch==2.13.0 numpy==1.26.4 pandas==2.3.3 setuptools==80.10.2 hyperopt==0.2.5 scipy tqdm "
    "scikit-learn colorlog colorama pyyaml tensorboard thop tabulate plotly texttable psutil"
)
# Skip RecBole's declared dependencies: they pin an old Ray that training does not use.
INSTALLS = REQUIREMENTS.split(), ["--no-deps", "recbole==1.2.1"]


def run(options: BenchmarkOptions) -> BenchmarkResult:
    dataset = run_in_subprocess(InMemoryDataset.generate_shop, options.size, POST_SCALE)
    backdrop = run_in_subprocess(
        time_first_epoch,
        run_backdrop_epochs,
        TrainingInputs(dataset.shop_data, dataset.features, {}),
    )
    return BenchmarkResult(
        backdrop, options.run_baseline(_time_recbole, dataset.shop_data.shop), {}
    )


def _time_recbole(shop: Shop) -> Measurement:
    neumf = NeumfSettings()
    config = {
        "mf_embedding_size": neumf.factors,
        "mlp_embedding_size": neumf.factors,
        "mlp_hidden_size": neumf.tower_sizes,
        "dropout_prob": 0.0,
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": SETTINGS.negatives},
    }
    purchases = shop.purchases.select_between(*shop.timeline.get_split_range("train"))
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "shop", "shop.inter")
        header = "user_id:token\titem_id:token"
        table.parent.mkdir()
        np.savetxt(
            table, np.c_[purchases.user, purchases.item], "%d", "\t", header=header, comments=""
        )
        script = Path(__file__).with_name("recbole_epoch.py").resolve()
        subprocess.run(
            [ensure_environment("RecBole", PYTHONS, INSTALLS), "-P", script],
            input=json.dumps(config).encode(),
            cwd=directory,
            env=os.environ | {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"},
            stdout=sys.stderr,
            check=True,
        )
        result = json.loads(Path(directory, "epoch.json").read_text())
    return Measurement(result.pop("seconds"), metrics=result)
