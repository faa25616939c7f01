"""Tools that check a device's results, report which layers it supports, and time kernels."""
