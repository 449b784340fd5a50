"""Stage 4, formats: the compressed forms that index arrays and values are stored in.

`compression` has the forms of index arrays, `value_forms` those of values, and `storage` the `Format` that
holds them all. `stages.store` makes a `Format` from a layout.
"""
