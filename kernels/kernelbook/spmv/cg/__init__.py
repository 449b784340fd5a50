"""Conjugate gradients: what the caller sees, the operands, the kernels' driver and the replaying."""
