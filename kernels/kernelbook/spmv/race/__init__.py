"""Benchmarks of plans against cuSPARSE, for `kernelbook spmv` and the chapters."""
