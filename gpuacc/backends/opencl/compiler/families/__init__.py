"""How each family of layers becomes kernels. Importing this package registers all their layers."""

from importlib import import_module
from pkgutil import iter_modules

for family in iter_modules(__path__):
    import_module(f"{__name__}.{family.name}")
