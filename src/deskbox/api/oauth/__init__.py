"""OAuth, for hosted chat clients."""
