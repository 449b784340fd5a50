"""Stage 4, formats: a layout's index arrays and values, compressed for storage."""
