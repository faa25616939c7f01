"""Turns a network into the kernels of a module. It needs a device's profile, and no driver."""
