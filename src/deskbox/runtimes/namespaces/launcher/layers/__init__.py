"""Overlay layers as they are stored: reading, building and preparing them for a mount."""
