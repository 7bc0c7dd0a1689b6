"""The `host` image: the host's own programs, read-only, with a generated /etc and the user's toolchains."""
