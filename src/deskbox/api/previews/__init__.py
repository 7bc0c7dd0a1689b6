"""Previews: what a box serves, on origins of its own."""
