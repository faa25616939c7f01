"""A compiled model as plain data. This package imports nothing of the compiler."""
