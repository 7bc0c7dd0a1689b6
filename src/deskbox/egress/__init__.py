"""A box's only way out: its policy, and the worker that resolves, checks, logs and carries each connection."""
