"""Plumbing that knows nothing of boxes: errors, settings, the home folder, logs, storage and worker processes."""
