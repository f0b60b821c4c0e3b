"""Device selection, the floating-point mode, array conversion, and in-place arithmetic."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from recsys.arrays import Array


def select_device() -> torch.device:
    """Return the CUDA device if this process can use it, and otherwise the CPU."""
    return torch.device("cpu" if diagnose_cuda() else "cuda")


@cache
def diagnose_cuda() -> str | None:
    """Return the reason why torch cannot run a CUDA kernel in this process, or None if it can."""
    if not torch.backends.cuda.is_built():
        return f"torch {torch.__version__} was built without CUDA"
    try:
        # `torch.cuda.is_available()` is also true for an architecture that torch has no kernel for.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        if "out of memory" in str(error):  # the GPU is supported, and memory may be freed
            return None
        return str(error).strip().partition("\n")[0].partition(". ")[0]
    return None


@contextmanager
def flush_denormals(*, single_threaded: bool = False) -> Iterator[None]:
    """Flush denormals, which are slow, to zero on this thread until the context exits.

    A new thread inherits the floating-point mode and keeps it. So the mode is left unchanged if
    torch may start intra-op threads.

    Args:
        single_threaded: The block starts no thread, whatever torch's thread count is.
    """
    is_flushing = sys.float_info.min / 2 == 0
    if is_flushing or not (single_threaded or torch.get_num_threads() == 1):
        yield
        return
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def add_linear(total: torch.Tensor, inputs: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Return `total + inputs @ weight.T`. Without gradients, the result overwrites `total`."""
    if torch.is_grad_enabled():  # autograd copies a view that is modified in place
        return total.addmm(inputs, weight.T)
    return total.addmm_(inputs, weight.T)


def to_tensor(array: Array, device: torch.device) -> torch.Tensor:
    """Return `array` as a tensor on `device`. On a CPU it shares memory, so never modify it."""
    if array.flags.writeable:
        host_tensor = torch.from_numpy(array)
    else:
        # torch warns about read-only arrays, such as memory-mapped ones.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            host_tensor = torch.from_numpy(array)
    # A copy from pinned memory is asynchronous: it does not wait for queued kernels.
    if device.type == "cuda":
        host_tensor = host_tensor.pin_memory()
    return host_tensor.to(device, non_blocking=True)
