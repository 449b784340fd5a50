"""The input matrix: checked CSR, made from another library's matrix, from a file, or by a generator."""
