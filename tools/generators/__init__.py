"""Random examples of every layer, which test the backends and generate docs/operators.md."""

from tools.generators import elementwise, images, movement, sequences, transformers
from tools.generators.draw import TYPES, Draw, Example, Generator

GENERATORS = (
    elementwise.GENERATORS
    | images.GENERATORS
    | movement.GENERATORS
    | sequences.GENERATORS
    | transformers.GENERATORS
)

__all__ = ["GENERATORS", "TYPES", "Draw", "Example", "Generator"]
