"""Both implementations in a benchmark do the same work. Their speed is not tested."""

import json
import subprocess
import sys

import pytest

from tests.support.cli_runner import ROOT

PLATFORM_MODULES = "ray", "fugashi", "unidic_lite", "omegaconf", "optuna", "pydantic", "backdrop"


def run_benchmark(name, **options):
    command = [sys.executable, "-m", "benchmarks", name, "--json", "--size", "0.02"]
    process = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    result = json.loads(process.stdout)
    assert result["peak_memory_mb"] > 100
    return result


def test_train_fused_matches_baseline_without_platform_modules(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        f"import sys\nsys.modules.update(dict.fromkeys({PLATFORM_MODULES}))"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    result = run_benchmark("train-fused")
    assert result["ours_ndcg@10"] == pytest.approx(result["baseline_ndcg@10"], abs=0.001)


def test_ingest_matches_baseline_word_and_pair_counts():
    result = run_benchmark("ingest")
    assert result["ours_word_uses"] == result["baseline_word_uses"] > result["posts"]
    assert result["ours_pairs"] == result["baseline_pairs"] > 0


def test_iegcn_matches_baseline_link_loss():
    result = run_benchmark("iegcn")
    assert result["ours_link_loss"] == pytest.approx(result["baseline_link_loss"], abs=0.01)


def test_hybrid_matches_baseline_itemsets_and_grades():
    result = run_benchmark("hybrid")
    assert result["ours_sets"] == result["baseline_sets"] > 0
    assert result["ours_mean_grade"] == result["baseline_mean_grade"]
