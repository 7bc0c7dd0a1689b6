"""A real browser in the box."""
