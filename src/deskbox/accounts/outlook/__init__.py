"""Outlook on the web."""
