"""The copy of a folder that a box works in, and the changes that wait there for the person."""
