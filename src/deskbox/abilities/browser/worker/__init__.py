"""The worker that drives one box's browser through Playwright. It is given no path on the host."""
