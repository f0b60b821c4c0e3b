"""The `swap` command."""

import json

from backdrop.cli import output
from backdrop.cli.client import ServerClient
from backdrop.integrations.terminal import show_progress
from recsys.paths.storage_path import StoragePath


def run_swap_command(run_location: str, variant: str | None, url: str) -> None:
    """Make the server at `url` serve a run's model, and wait until the swap is complete."""
    client = ServerClient(url)
    body = {"run": str(StoragePath.from_location(run_location)), "variant": variant}
    with show_progress() as callbacks, callbacks.track_stage("Swap the model"):
        status = client.send_request("/v1/model", json.dumps(body).encode())
    heading = f"Serving {status['model']} ({status['model_id']}), as of {status['as_of']}"
    output.print_heading(heading, status["synthetic"])
