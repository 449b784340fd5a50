"""`kb.hardshrink`, `kb.tanh` and `kb.add_n`, with the GPU and CPU code that they share."""
