"""The checkpoints of a folder that boxes write to, and undoing what a box did there."""
