"""Mako templates of kernels, a folder for each family."""
