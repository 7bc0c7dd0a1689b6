"""Reading, watching and writing a folder that a box can change at any moment."""
