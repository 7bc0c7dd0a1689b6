"""Work on overlay layers, done in jobs of the launcher. A box wrote them, and may be writing still."""
