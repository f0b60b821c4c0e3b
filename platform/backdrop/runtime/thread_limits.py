"""Limits this process's numerical libraries to one thread, as a Ray worker's are."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from backdrop.runtime.process_state import override_environment


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit torch, Arrow, BLAS and OpenMP until the context exits, then restore their settings."""
    import torch  # before the limit, so that it has a thread count of its own to restore

    controller = ThreadpoolController()
    with ExitStack() as stack:
        stack.callback(_unlimit_new_libraries, controller)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(pa.set_cpu_count, pa.cpu_count())
        stack.enter_context(controller.limit(limits=1))
        stack.enter_context(override_environment(OMP_NUM_THREADS="1"))  # for later imports
        torch.set_num_threads(1)
        pa.set_cpu_count(1)
        yield


def _unlimit_new_libraries(earlier: ThreadpoolController) -> None:
    """Give each library that was loaded under the limit the count that the environment implies."""
    earlier_paths = {library.filepath for library in earlier.lib_controllers}
    for library in ThreadpoolController().lib_controllers:
        if library.filepath not in earlier_paths:
            variables = f"{library.internal_api.upper()}_NUM_THREADS", "OMP_NUM_THREADS"
            values = (os.environ.get(variable, "") for variable in variables)
            counts = (int(value) for value in values if value.isdecimal() and int(value))
            library.set_num_threads(next(counts, os.process_cpu_count() or 1))
