"""What the elementwise functions share on a GPU: the choice of kernel, and the loads and indexing it uses."""
