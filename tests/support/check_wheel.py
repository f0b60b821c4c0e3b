"""Checks the installed wheel as a user without a checkout would run it.

`make test-wheel` runs it where only the wheel and its declared dependencies are installed, so it
is a script and can't use pytest.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from importlib.metadata import files
from pathlib import Path

import httpx

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = (ROOT / "platform" / "backdrop", ROOT / "recsys", ROOT / "search_spaces")
BACKDROP = Path(sys.executable).with_name("backdrop")
# Together these signals import every library that a model needs.
VARIANT = "shop+iegcn+buzz"
OVERRIDES = (
    "trials=1",
    "seeds=1",
    "placebo=false",
    "train.epochs=1",
    "vectors.size=16",
    "gcn.size=8",
)
TIMEOUT_SECONDS = 900


def check_files():
    """Assert that the wheel has exactly the packages' files, including data files."""
    expected = {
        path.relative_to(package.parent).as_posix()
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and path.suffix != ".pyc" and "__pycache__" not in path.parts
    }
    installed = {
        path.as_posix()
        for path in files("backdrop")
        if path.suffix != ".pyc" and not path.parts[0].endswith(("..", ".dist-info"))
    }
    assert installed == expected, (
        f"missing: {expected - installed}, unexpected: {installed - expected}"
    )


@contextmanager
def start_process(*arguments, **options):
    """Start a command, and send it SIGTERM on exit so that it shuts down its Ray."""
    process = subprocess.Popen([BACKDROP, *arguments], text=True, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(60)
        finally:
            process.kill()


def run_command(*arguments):
    with start_process(*arguments, stdout=subprocess.PIPE) as process:
        stdout, _ = process.communicate(timeout=TIMEOUT_SECONDS)
    assert process.returncode == 0, f"{arguments[0]} failed"
    return stdout


def check_sweep():
    run_command("synth", "shop", "scale=tiny")
    stdout = run_command(
        "sweep", "--data", "shop", "--out", "run", f"variants=[{VARIANT}]", *OVERRIDES
    )
    for text in (stdout, Path("run", "report.html").read_text()):
        assert "backdrop serve run" in text, text
        assert "cli.py" not in text, text


@contextmanager
def run_server():
    """Yield the server's URL once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    log = Path("serve.log")
    deadline = time.monotonic() + TIMEOUT_SECONDS
    with (
        log.open("w") as file,
        start_process(
            "serve", "run", "--variant", VARIANT, "--port", str(port), stderr=file
        ) as server,
    ):
        while b"Ctrl-C" not in log.read_bytes():
            assert server.poll() is None, log.read_text()
            assert time.monotonic() < deadline, log.read_text()
            time.sleep(0.5)
        yield f"http://127.0.0.1:{port}"
    assert server.returncode == 0, log.read_text()


def check_server():
    query = {"user_id": "u000007", "k": 5, "explain": True}
    with run_server() as url:
        response = httpx.post(f"{url}/v1/recommend", json=query, timeout=60, trust_env=False)
    reply = response.raise_for_status().json()
    assert (reply["model"], reply["known_user"], len(reply["items"])) == (VARIANT, True, 5), reply


def main():
    check_files()
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name in [name for name in os.environ if name.startswith("BACKDROP_")]:
            del os.environ[name]
        fence_log = Path(directory, "fence.log")
        os.environ.update(
            PYTHONPATH=str(ROOT / "tests" / "fence"),
            FENCE_LOG=str(fence_log),
            XDG_CACHE_HOME=directory,
            NUMBA_CACHE_DIR=directory,  # cache files would stop pip from removing the package
        )
        check_sweep()
        check_server()
        assert not fence_log.exists(), fence_log.read_text()
    sys.stdout.write("The installed Backdrop swept, served and recommended.\n")


if __name__ == "__main__":
    main()
