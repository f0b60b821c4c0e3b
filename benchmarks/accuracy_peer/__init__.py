"""The RecTools model of `python -m benchmarks accuracy`. It runs in RecTools' own environment.

`export`, `features` and `metrics` import neither RecTools nor CatBoost.
"""
