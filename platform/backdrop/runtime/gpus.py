"""Checks on a worker that torch can use the GPU that Ray assigned to it."""

import socket

from recsys.errors import ResourceError


class UnusableGpuError(ResourceError):
    """Ray lists a GPU on which torch cannot run."""


def check_gpu() -> None:
    """Raise `UnusableGpuError` unless torch can run a CUDA kernel in this process."""
    from recsys.tensors import diagnose_cuda  # torch takes seconds to load

    if reason := diagnose_cuda():
        raise UnusableGpuError(
            f"torch cannot use the GPU on {socket.gethostname()} ({reason}). Install a torch "
            "build and driver that support it, or set gpus=0"
        )
