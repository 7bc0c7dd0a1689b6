"""Projects: a folder of the person's, its settings, and the lasting box that follows them."""
