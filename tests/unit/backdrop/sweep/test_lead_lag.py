from types import SimpleNamespace
from unittest.mock import Mock

from backdrop.report import page
from backdrop.runs.result_schema import LeadLag
from backdrop.runs.run_directory import RunDirectory
from backdrop.runtime import LocalExecutor
from backdrop.sweep.lead_lag import add_lead_lag
from recsys.evaluation.intervals import Estimate
from tests.support.format_1 import copy_fixture


def test_add_lead_lag_extends_older_stream_statistics_once(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "_render_figures", lambda *_: {})  # they take seconds
    run = RunDirectory(copy_fixture("purchase_run", tmp_path))
    expected_days = run.read_stream_statistics().days
    correlations = [0.1, 0.3, 0.1, 0.0, 0.0]
    lead_lag = LeadLag(None, 5, [-2, -1, 0, 1, 2], correlations, 0.2, Estimate(-1, -1.5, -0.5))
    task = SimpleNamespace(measure_lead_lag=Mock(return_value=lead_lag))

    add_lead_lag(task, run, LocalExecutor())
    add_lead_lag(task, run, LocalExecutor())
    page.write_report(run, "run")

    task.measure_lead_lag.assert_called_once()
    assert run.read_stream_statistics().days == expected_days
    header, _, body = run.report_path.read_text().partition("</header>")
    assert "posts: {timezone: NAME}" in header
    assert "Demand leads the posts by 1.0 hours" in body
    assert "\n-1,0.3,0.2," in (run.tables_directory / "lead-lag.csv").read_text()
