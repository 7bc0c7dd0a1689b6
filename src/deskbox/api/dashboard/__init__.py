"""The web dashboard: its page, its static assets, sign-in, and the data that it displays."""
