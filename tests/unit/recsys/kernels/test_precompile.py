import os
import subprocess
from unittest.mock import MagicMock

import pytest

from recsys.kernels import precompile, signatures


@pytest.fixture
def kernel_source(tmp_path, monkeypatch):
    """The only source file of a mock kernel directory, in which nothing has been compiled."""
    monkeypatch.setattr(precompile, "KERNEL_DIRECTORY", tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    source = tmp_path / "kernel.py"
    source.touch()
    return source


@pytest.fixture
def popen(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", mock := MagicMock())
    mock.return_value.__exit__.return_value = False
    return mock


@pytest.mark.usefixtures("all_signals_run")
def test_list_signatures_matches_calls_of_sweep():
    """The sweep has no `lightgbm` variant, so it calls neither of the excluded modules."""
    excluded_modules = "recsys.kernels.trees", "recsys.kernels.cosines"

    for kernel, argument_types in signatures.list_signatures():
        if kernel.py_func.__module__ not in excluded_modules:
            assert argument_types in kernel.signatures, kernel.__name__


def test_compile_kernels_in_background_runs_only_if_source_has_changed(
    kernel_source, popen, monkeypatch
):
    kernel = MagicMock()
    monkeypatch.setattr(signatures, "list_signatures", lambda: [(kernel, ("int64",))])
    precompile.compile_kernels()
    kernel.compile.assert_called_once_with(("int64",))

    with precompile.compile_kernels_in_background():
        popen.assert_not_called()
    os.utime(kernel_source, (0, 0))
    with precompile.compile_kernels_in_background():
        popen.assert_called_once()


@pytest.mark.usefixtures("kernel_source")
def test_compile_kernels_in_background_kills_subprocess_on_interrupt(popen):
    with pytest.raises(KeyboardInterrupt), precompile.compile_kernels_in_background():
        raise KeyboardInterrupt

    popen.return_value.__enter__.return_value.kill.assert_called_once()
