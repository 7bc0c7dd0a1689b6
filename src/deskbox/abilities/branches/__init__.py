"""A box of its own for each git branch, so that several agents can work on a project at once."""
