"""Reading the files of torch.profiler and of Ascend's msprof into one table of tasks."""
