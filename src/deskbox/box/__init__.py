"""One box: its life cycle, its configuration, its timers and the connection to its guest."""
