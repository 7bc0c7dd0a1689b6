"""Snapshots of a box's files, diffs between them, and review mode."""
