"""The commands, one feature to a module. `--help` imports them all, so handlers import anything slow themselves."""
