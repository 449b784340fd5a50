"""Multiplying by one stored matrix: checking the arrays, and launching SpMV for a vector or SpMM for more."""
