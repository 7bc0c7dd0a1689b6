"""The `deskbox` command line.

commands/ has each command's flags and handler, one feature to a module, and parser.py lists them. The other modules
hold what several commands share, and the parts of a command that are slow to import.
"""
