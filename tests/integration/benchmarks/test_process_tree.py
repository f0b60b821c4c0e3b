import subprocess
import sys

import pytest

from benchmarks.process_tree import measure_cpu_seconds

# With SIGCHLD ignored, the kernel discards the child's time instead of adding it to the parent's.
PROGRAM = """
import contextlib, os, signal, time
signal.signal(signal.SIGCHLD, signal.{handler})
if os.fork() == 0:
    while time.process_time() < 0.5:
        pass
    time.sleep(0.6)
else:
    with contextlib.suppress(ChildProcessError):
        os.wait()
"""


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_measure_cpu_seconds_counts_child_once(handler):
    command = [sys.executable, "-S", "-c", PROGRAM.format(handler=handler)]
    assert 0.45 < measure_cpu_seconds(command) < 0.95


def test_measure_cpu_seconds_raises_for_failed_command():
    with pytest.raises(subprocess.CalledProcessError):
        measure_cpu_seconds([sys.executable, "-c", "raise SystemExit(3)"])
