"""What a box must not change or read in a project: what the machine runs unasked, and what is secret."""
