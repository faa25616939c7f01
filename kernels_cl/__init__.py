"""OpenCL C functions that kernels call.

A program includes just the functions that it calls. Blank lines part them. A name that ends in N
is made for any vector width: `rescale8` takes `int8`, and `rescale` takes `int`. In it,
LANES is the width, and HALF is half of it. Give integer `min`, `max` and `clamp` only
vectors or only scalars: Oclgrind misreads a mixture.
"""
