"""The routes and tools of the accounts."""
