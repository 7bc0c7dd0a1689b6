"""Getting a coding agent, such as Claude Code, ready to run in a box."""
