"""Named terminals that agents and people share."""
