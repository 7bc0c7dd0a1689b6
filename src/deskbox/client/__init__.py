"""Talking to a running server. The command line imports this, so it stays light."""
