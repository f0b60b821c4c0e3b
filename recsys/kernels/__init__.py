"""Compiled numba and SIMD kernels. Each has a reference implementation in the tests."""
