"""`make bench`: each figure is a ratio to a baseline that is measured in turn with it, in the same run."""
