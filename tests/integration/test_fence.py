import os
import subprocess
import sys

from tests.support.cli_runner import ROOT


def test_fence_rejects_and_logs_non_loopback_address(tmp_path):
    """The audit event is raised directly, so nothing is contacted even if the hook is broken."""
    code = "import sys; sys.audit('socket.connect', None, ('example.invalid', 80))"
    variables = {"PYTHONPATH": str(ROOT / "tests" / "fence"), "FENCE_LOG": str(tmp_path / "log")}
    process = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True
    )
    assert process.returncode == 1
    assert (tmp_path / "log").read_text() == "socket.connect example.invalid\n"
