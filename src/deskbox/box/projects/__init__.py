"""A box's part in its project folders: when they are brought up to date, and what is mounted for them."""
