"""Where Deskbox's own things are in a box."""

KIT = "/.deskbox"
SUDO = f"{KIT}/sudo"
SOCKETS = "/run/deskbox"
SUDO_SOCKET = f"{SOCKETS}/sudo.sock"
GUEST_SOCKET = f"{SOCKETS}/guest.sock"

# Where a box's traffic is collected, on its own loopback. Nothing else has a use for ports this low.
REDIRECT_PORT, PROXY_PORT, DNS_PORT = 1, 2, 53
# What a box asks its proxy for to reach the owner's ssh-agent.
SSH_AGENT_HOST = "ssh-agent.deskbox.invalid"
