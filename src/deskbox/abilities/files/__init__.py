"""Files in a box: paths, reading, writing, editing, searching and watching."""
