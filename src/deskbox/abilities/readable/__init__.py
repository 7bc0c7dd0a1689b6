"""Output as a model should read it: as a terminal would show it, and cut to fit a result."""
