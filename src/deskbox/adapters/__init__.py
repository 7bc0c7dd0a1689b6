"""Plug-ins that bring Deskbox to other projects: pytest and Inspect AI."""
