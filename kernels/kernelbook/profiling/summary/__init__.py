"""What a table of tasks says: where the time went, why, and what changed between two profiles."""
