"""Runs the kernels of a module through a driver. It needs nothing of the compiler."""
