"""The guest's machinery: its event loop, connections, child processes and users."""
