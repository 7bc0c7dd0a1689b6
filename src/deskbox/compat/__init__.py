"""Other projects' shapes, and nothing else."""
