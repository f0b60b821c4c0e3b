import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pyarrow.parquet as pq

from tests.support import cli_runner


def test_journal_opens_in_optuna_dashboard(completed_sweep, tmp_path):
    journal_path = shutil.copy(completed_sweep.directory / "journal.log", tmp_path)
    port = cli_runner.find_free_port()
    program = Path(sys.executable).with_name("optuna-dashboard")
    process = subprocess.Popen([program, journal_path, "--port", str(port)])
    transport = httpx.HTTPTransport(retries=8)

    with (
        cli_runner.terminate_on_exit(process),
        httpx.Client(base_url=f"http://127.0.0.1:{port}/api", transport=transport) as client,
    ):
        studies = client.get("/studies").json()["study_summaries"]
        study_id = next(study["study_id"] for study in studies if study["study_name"] == "boew")
        dashboard_trials = client.get(f"/studies/{study_id}").json()["trials"]
        process.terminate()

    stored_trials = pq.read_table(completed_sweep.directory / "trials.parquet").to_pylist()
    assert [trial["values"] for trial in dashboard_trials] == [
        [trial["validation"]] for trial in stored_trials if trial["variant"] == "boew"
    ]
