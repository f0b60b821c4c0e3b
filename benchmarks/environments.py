"""Virtual environments for the libraries that benchmarks compare with."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from backdrop.storage import get_cache_directory, hash_values


def ensure_environment(
    library: str, python_names: Sequence[str], installs: Sequence[Sequence[str]]
) -> Path:
    """Return the interpreter of a library's environment, which is created on first use.

    Args:
        library: The library's name.
        python_names: The interpreters that it supports. The first one that runs is used.
        installs: The arguments of each `pip install`.
    """
    directory = get_cache_directory() / f"{library.lower()}-{hash_values(installs)[:8]}"
    python = directory / "bin" / "python"
    installed = directory / ".installed"
    if not installed.exists():
        base_python = next(filter(_is_runnable, python_names), None)
        if base_python is None:
            sys.exit(f"{library} needs {' or '.join(python_names)} on the PATH")
        sys.stderr.write(f"Installing {library} in {directory}\n")
        subprocess.run([base_python, "-m", "venv", "--clear", directory], check=True)
        for packages in installs:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        installed.touch()
    return python


def _is_runnable(python_name: str) -> bool:
    """Return whether the interpreter starts. A pyenv shim may exist for an inactive version."""
    if shutil.which(python_name) is None:
        return False
    return subprocess.run([python_name, "--version"], capture_output=True).returncode == 0
