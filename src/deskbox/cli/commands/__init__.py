"""The commands, one feature to a module. Each module has a `commands` set, and parser.py lists every command.

`deskbox --help` imports all of these modules, so a handler imports anything slow only when it runs.
"""
