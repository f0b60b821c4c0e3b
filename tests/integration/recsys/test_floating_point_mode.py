import os
import subprocess
import sys

import pytest

from tests.support.cli_runner import ROOT

# Run in a new process, because a thread pool keeps the floating-point mode from its creation.
TRAIN_AND_SCORE_SCRIPT = """
import numpy as np, torch
from tests.support.training_factories import load_neumf, make_parity_dataset, train_parity_model

weights = train_parity_model(epochs=1, device=torch.device("cpu")).export_weights()
model = load_neumf(*make_parity_dataset(), weights)
model.score(5, np.array([1]), np.arange(40)[None])

from scipy.linalg.blas import sgemm

denormals = np.ones((512, 512), np.int32).view(np.float32)
products = (
    denormals * 1,
    (torch.from_numpy(denormals) * 1).numpy(),
    sgemm(1, denormals, np.eye(512, dtype=np.float32)),
)
print([int((product.view(np.int32) == 0).sum()) for product in products])
"""


@pytest.mark.parametrize("thread_count", [1, 2])
def test_training_and_scoring_preserve_floating_point_mode(thread_count):
    environment = os.environ | {"OMP_NUM_THREADS": str(thread_count)}

    flushed_counts = subprocess.check_output(
        [sys.executable, "-c", TRAIN_AND_SCORE_SCRIPT], cwd=ROOT, env=environment, text=True
    )

    assert flushed_counts.strip() == "[0, 0, 0]"
