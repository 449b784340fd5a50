"""From CUDA C++ to PTX and machine code, which needs no GPU."""
