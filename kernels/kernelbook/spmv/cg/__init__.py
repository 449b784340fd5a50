"""Conjugate gradients: the solver, its inputs, the kernels of one iteration, and the loops that repeat it."""
