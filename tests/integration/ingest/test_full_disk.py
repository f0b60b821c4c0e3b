import os
import re
import subprocess
import sys

import pytest

from tests.support import cli_runner

# $0 is the store's directory, and "$@" is the command.
SCRIPT = """
    mount -t tmpfs -o size=1m none "$0"
    "$@" 2>&1; echo "status $?"; find "$0" -name '.partial*'
    "$1" "$2" cache --check "store=$0"
    mount -o remount,size=50m "$0"
    "$@"
"""


@pytest.mark.usefixtures("mount_namespaces")
def test_ingest_reports_full_disk_and_resumes_after_resize(tiny_dataset, tmp_path):
    arguments = "trends", "--data", tiny_dataset, "--at", "2017-06-20", "--json", "executor=local"
    command = sys.executable, cli_runner.ROOT / "cli.py", *arguments, f"store={tmp_path}"

    output = subprocess.run(
        ["unshare", "-rm", "sh", "-c", SCRIPT, tmp_path, *command],
        env=os.environ | {"PYTHONPATH": str(cli_runner.ROOT / "tests" / "fence")},
        capture_output=True,
        text=True,
        check=True,
        timeout=cli_runner.COMMAND_TIMEOUT_SECONDS,
    ).stdout

    assert re.search(rf"error: the disk that holds {tmp_path}\S* is full.*\nstatus 2", output)
    assert "Damaged entries: 0" in output
    assert not re.search(r"Traceback|\.partial", output)
    assert output.endswith(cli_runner.invoke_command(*arguments).stdout)
