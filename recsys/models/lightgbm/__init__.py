"""Gradient-boosted trees that LightGBM trains and a numba kernel evaluates."""
