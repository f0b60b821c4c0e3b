"""Times NeuMF's second epoch. Runs in RecBole's environment, and reads shop/shop.inter."""

import json
import sys
import time
from pathlib import Path

from recbole.config import Config
from recbole.data import create_dataset, data_preparation
from recbole.model.general_recommender import NeuMF
from recbole.trainer import Trainer

train_only = {"split": {"RS": [1, 0, 0]}, "group_by": "none", "order": "RO", "mode": "full"}
overrides = json.load(sys.stdin) | {"data_path": ".", "use_gpu": False, "eval_args": train_only}
config = Config(model="NeuMF", dataset="shop", config_dict=overrides)
batches, _, _ = data_preparation(config, create_dataset(config))
trainer = Trainer(config, NeuMF(config, batches.dataset))
trainer._train_epoch(batches, 0)
start_time = time.perf_counter()
trainer._train_epoch(batches, 1)
result = {"seconds": time.perf_counter() - start_time, "samples": sum(map(len, batches))}
Path("epoch.json").write_text(json.dumps(result))
