"""Fills numba's cache in advance, so that the workers don't each compile the same kernels.

`python -m recsys.kernels.precompile` does so in the foreground.
"""

import hashlib
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

from recsys.environment import SINGLE_CORE_ENVIRONMENT

KERNEL_DIRECTORY = Path(__file__).parent


def get_marker_path() -> Path:
    """Return the file that records that numba's cache has the current kernels."""
    sources = sorted((str(path), path.stat().st_mtime) for path in KERNEL_DIRECTORY.glob("*.py"))
    digest = hashlib.sha256(repr((sources, sys.version, version("numba"))).encode()).hexdigest()
    cache_directory = os.environ.get("NUMBA_CACHE_DIR") or KERNEL_DIRECTORY / "__pycache__"
    return Path(cache_directory, f"precompiled-{digest[:16]}")


def compile_kernels() -> None:
    """Compile each of `list_signatures` that numba's cache lacks, and write the marker."""
    from recsys.kernels.signatures import list_signatures  # loads numba

    marker_path = get_marker_path()
    for kernel, argument_types in list_signatures():
        kernel.compile(argument_types)
    with suppress(OSError):  # in a read-only installation, numba uses the user's cache directory
        marker_path.touch()


@contextmanager
def compile_kernels_in_background() -> Iterator[None]:
    """Run `compile_kernels` in a subprocess until the context exits, unless the marker exists.

    Nothing waits for it: a process that needs a kernel earlier compiles that kernel itself.
    """
    if get_marker_path().exists():
        yield
        return
    # With -P, the working directory can't shadow a module.
    command = [sys.executable, "-P", "-m", "recsys.kernels.precompile"]
    environment = os.environ | SINGLE_CORE_ENVIRONMENT
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=environment) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    compile_kernels()
