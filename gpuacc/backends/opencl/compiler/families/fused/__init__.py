"""A GPU's kernels that do the work of several. Each module makes offers to `merging.py`."""
