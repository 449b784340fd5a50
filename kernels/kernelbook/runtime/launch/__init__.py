"""Launching a kernel: checking its arguments, choosing its stream, and caching the checked launch."""
