"""The commands, one feature to a module. Each module has a `commands` set, and parser.py lists every command."""
