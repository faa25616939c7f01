"""Random examples of every layer: what the checker is tested on, and the manual is made from."""

from tools.draws import elementwise, images, movement, sequences
from tools.draws.draw import TYPES, Draw, Drawer, Example

DRAWERS = elementwise.DRAWERS | images.DRAWERS | movement.DRAWERS | sequences.DRAWERS

__all__ = ["DRAWERS", "TYPES", "Draw", "Drawer", "Example"]
