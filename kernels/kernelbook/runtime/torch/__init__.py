"""The code that depends on the internals of torch."""
