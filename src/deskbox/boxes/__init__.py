"""Boxes: their life cycle, what is stored about them, and who may do what with them."""
