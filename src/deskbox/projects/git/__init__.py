"""Git in a box: each repository has a git directory of the box's own, and its state travels as data."""
