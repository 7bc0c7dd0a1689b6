"""E2B's sandboxes, templates, snapshots and network settings, mapped onto boxes."""
