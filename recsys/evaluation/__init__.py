"""Candidate sampling, ranking metrics, confidence intervals and significance tests."""
