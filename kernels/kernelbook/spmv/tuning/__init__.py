"""Choosing a design for a matrix: by `heuristics`, for `build`, or by timing candidates, for `tune`.

`heuristics/` needs only the pipeline's stages, so plans use it too. The other modules are the search, which
makes plans: `tuner` is its entry, `candidates` lists designs, a strategy from `strategies` orders them, and
`search` checks and times them. `refining` and `band_search` are its second and third stages.
"""
