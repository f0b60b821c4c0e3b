"""Fixtures that start Ray, an S3 emulator or other processes."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker("integration")


@pytest.fixture(scope="session")
def _s3_server():
    """An S3 emulator, with credentials in the environment of this process and its children."""
    from tests.support.s3_server import Bucket

    with Bucket() as running_bucket:
        os.environ.update(running_bucket.create_client_environment("driver"))
        yield running_bucket


@pytest.fixture(scope="module")
def bucket(_s3_server):
    _s3_server.create_bucket()  # moto's mock_aws deletes every bucket in the process
    return _s3_server


@pytest.fixture(scope="session")
def mount_namespaces():
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"]).returncode:
        pytest.skip("needs `unshare -rm` to give processes private mounts")
