"""What a plan does with its formats: products of vectors and of columns, the transpose, and new values."""
