"""envd, E2B's daemon on port 49983 of a sandbox: commands and files, over the Connect protocol."""
