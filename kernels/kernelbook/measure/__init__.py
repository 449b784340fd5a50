"""Measuring speed: the timer, the copy kernel that bandwidth is compared with, and `kb.benchmark`."""
