"""Arrays of NumPy, CuPy, Numba and torch: one description of them all, their dtypes, checks and copies."""
