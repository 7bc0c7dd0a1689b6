"""The `deskbox` command."""
