"""What the elementwise functions share on the CPU: threads, and the cache of Numba's compiled code."""
