"""The code that depends on the internals of Numba-CUDA."""
