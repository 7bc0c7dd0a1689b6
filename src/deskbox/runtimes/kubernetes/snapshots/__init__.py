"""Snapshots of a box's claim. Its guest reads and writes the files, and DESKBOX_HOME keeps them."""
