"""The IR: scalar expressions, programs of tensor operations, and kernels of tile statements."""
