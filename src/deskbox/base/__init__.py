"""Utilities that know nothing of boxes: errors, settings, the home directory, logs, storage and worker processes."""
