"""Runs `cli.py`: in this process, or in a subprocess that may connect only to loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx
import psutil

from backdrop import cli
from backdrop.cli.output import get_stdout_console
from recsys.environment import SINGLE_CORE_ENVIRONMENT

ROOT = Path(__file__).parents[2]
COMMAND_TIMEOUT_SECONDS = 600
SHUTDOWN_TIMEOUT_SECONDS = 30

SMALL_MODEL_OVERRIDES = (
    "trials=2",
    "train.epochs=2",
    "vectors.size=16",
    "gcn.size=8",
    "parallel=1",
    "refit=false",
)
SMALL_SWEEP_OVERRIDES = (
    *SMALL_MODEL_OVERRIDES,
    "variants=[base,boew,boew+iegcn]",
    "baselines=[random,recent,similar]",
    "refit=true",
)
ALL_SIGNALS_VARIANT = "shop+realtime+affinity+boew+iegcn+bow+tfidf+ibtm+e-emb+gcn+buzz"


@dataclass(frozen=True)
class SweepOutput:
    """A finished `sweep` command. `results` is the parsed results.json."""

    directory: Path
    results: dict
    stdout: str
    stderr: str

    @classmethod
    def from_command(cls, directory, command):
        results = json.loads((directory / "results.json").read_text())
        return cls(directory, results, command.stdout, command.stderr)


def invoke_command(*arguments, status=0):
    """Run a command in this process, assert its exit `status`, and return its output."""
    with (
        _capture_descriptor(1, redirect_stdout) as stdout,
        _capture_descriptor(2, redirect_stderr) as stderr,
        mock.patch.object(sys, "argv", ["backdrop", *map(str, arguments)]),
    ):
        actual_status = _call_main()
    assert actual_status == status, stderr[0]
    return subprocess.CompletedProcess(arguments, status, stdout[0], stderr[0])


def invoke_sweep(dataset, directory, *arguments):
    """Run `sweep` in this process, on the local executor."""
    options = "--data", dataset, "--out", directory
    command = invoke_command("sweep", *arguments, "executor=local", *options)
    return SweepOutput.from_command(directory, command)


def _call_main():
    get_stdout_console.cache_clear()  # it holds a duplicate of descriptor 1
    try:
        cli.main()
    except SystemExit as exit_request:
        return exit_request.code
    finally:
        get_stdout_console().file.close()
        get_stdout_console.cache_clear()
    return 0


@contextmanager
def _capture_descriptor(descriptor, redirect_stream):
    """Yield a list that holds the captured text once the context has exited."""
    captured = []
    with tempfile.TemporaryFile("a+", encoding="utf-8", newline="") as file:
        with ExitStack() as stack:
            original = os.dup(descriptor)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, descriptor)
            os.dup2(file.fileno(), descriptor)
            file.reconfigure(line_buffering=True)
            stack.enter_context(redirect_stream(file))
            yield captured
        file.seek(0)
        captured.append(file.read())


def start_command(*arguments, script=ROOT / "cli.py", cwd=None, one_cpu=False, **environment):
    def restrict_to_one_cpu():
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

    # The command must choose its own thread limits, as it does for a user.
    inherited = {
        name: value for name, value in os.environ.items() if name not in SINGLE_CORE_ENVIRONMENT
    }
    return subprocess.Popen(
        [sys.executable, script, *map(str, arguments)],
        cwd=cwd,
        env=inherited | {"PYTHONPATH": str(ROOT / "tests" / "fence")} | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restrict_to_one_cpu if one_cpu else None,
    )


def run_command(*arguments, status=0, **options):
    """Run a command in a subprocess, assert its exit `status`, and return its output."""
    with terminate_on_exit(start_command(*arguments, **options)) as process:
        stdout, stderr = process.communicate(timeout=COMMAND_TIMEOUT_SECONDS)
    assert process.returncode == status, stderr
    return subprocess.CompletedProcess(arguments, status, stdout, stderr)


def wait_for_output(process, *texts):
    """Return standard error up to the first line that contains any of `texts`."""
    output = ""
    while not any(text in output for text in texts):
        line = process.stderr.readline()
        assert line, f"the command exited without printing {texts}:\n{output}"
        output += line
    return output


@contextmanager
def terminate_on_exit(process):
    """Interrupt `process` when the context exits, and kill any descendant that remains."""
    try:
        yield process
    finally:
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            processes = [*parent.children(recursive=True), parent]
            process.send_signal(signal.SIGINT)
            _, still_running = psutil.wait_procs(processes, SHUTDOWN_TIMEOUT_SECONDS)
            for remaining_process in still_running:
                remaining_process.kill()


def find_actor_processes(process, deployment):
    """Return a server's processes for the `writer` or `replica` deployment."""
    actor_processes = []
    for child in psutil.Process(process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if re.match(rf"ray::ServeReplica:\S+:{deployment}\b", " ".join(child.cmdline())):
                actor_processes.append(child)
    return actor_processes


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def run_server(run_directory, *arguments, port=None, **options):
    """Yield the server's process, with its `startup_log`, and an HTTP client."""
    port = port or find_free_port()
    process = start_command("serve", run_directory, "--port", port, *arguments, **options)
    with terminate_on_exit(process):
        process.startup_log = wait_for_output(process, "Ctrl-C")
        base_url = f"http://127.0.0.1:{port}"
        with httpx.Client(base_url=base_url, timeout=60, trust_env=False) as client:
            yield process, client
