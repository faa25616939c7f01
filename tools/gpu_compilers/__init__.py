"""Builds the default GPU kernels with real GPU compilers, on a machine that has no GPU."""
