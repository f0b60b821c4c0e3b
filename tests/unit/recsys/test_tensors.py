import sys

import pytest
import torch

from recsys import tensors


@pytest.mark.parametrize("was_flushing", [False, True])
def test_flush_denormals_restores_previous_mode(was_flushing):
    torch.set_flush_denormal(was_flushing)
    try:
        with tensors.flush_denormals(single_threaded=True):
            flushes_inside = sys.float_info.min / 2 == 0
        flushes_after = sys.float_info.min / 2 == 0
    finally:
        torch.set_flush_denormal(False)

    assert (flushes_inside, flushes_after) == (True, was_flushing)


def test_select_device_returns_cpu_for_unsupported_architecture(monkeypatch, request):
    def launch_kernel(*args, **kwargs):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(torch, "ones", launch_kernel)
    tensors.diagnose_cuda.cache_clear()
    request.addfinalizer(tensors.diagnose_cuda.cache_clear)

    assert tensors.select_device().type == "cpu"
    assert tensors.diagnose_cuda() == "CUDA error: no kernel image is available"
