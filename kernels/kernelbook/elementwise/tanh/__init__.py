"""Tanh: its contract, its kernels for a GPU and the CPU, and its torch op."""
