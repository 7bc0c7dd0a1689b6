"""The audit log of each box: who did what, and when."""
