"""A person's folder in a box: its checkpoints, its git repositories, and the paths that the box must not touch.

Nothing here knows of a box's life cycle. The code is synchronous, and `box.projects` runs it in threads.
"""
