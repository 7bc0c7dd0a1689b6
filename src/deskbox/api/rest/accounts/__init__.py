"""The REST routes for the person's accounts."""
