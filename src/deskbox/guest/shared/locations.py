"""The paths, ports and host names that Deskbox uses inside a box."""

KIT = "/.deskbox"
PINS = f"{KIT}/pins"  # an empty folder, on which mounts that only pin a folder are stacked
HELPER_SOURCES = "/sources"  # where a helper container has the paths of the host that it mounts in a box
GIT_DIRECTORIES = "/.deskbox-git"  # the git directories that do not lie in a mounted folder are mounted below this
OWNERS_GIT = f"{GIT_DIRECTORIES}/owner"  # the owner's harmless git settings, in a box that mounts a project
GIT_SETTINGS, GIT_INCLUDE = "/etc/gitconfig", f"[include]\n\tpath = {OWNERS_GIT}/config"
SUDO = f"{KIT}/sudo"
SYSTEMCTL = f"{KIT}/systemctl"
SERVICE_PROGRAMS = ("systemctl", "service", "journalctl")
# On PATH before /usr/bin and /usr/sbin, whose sudo is set-uid and whose systemctl needs systemd.
PROGRAM_LINKS = {f"/usr/local/bin/{name}": f"{KIT}/{name}" for name in ("sudo", *SERVICE_PROGRAMS)}
SOCKETS = "/run/deskbox"
SUDO_SOCKET = f"{SOCKETS}/sudo.sock"
GUEST_SOCKET = f"{SOCKETS}/guest.sock"
# The MCP server for an agent in the box is in KIT, and its socket in SOCKETS. The host runtime has both in its scratch.
MCP_PROGRAM_NAME, MCP_SOCKET_NAME = "deskbox-mcp", "mcp.sock"
# First on PATH where a call that sets a setuid or setgid bit would fail. Its links lead to the kit's DROP_SETID.
SET_ID_WRAPPERS, DROP_SETID = f"{SOCKETS}/bin", "drop-setid"
# First on PATH in a box that mounts a project. Its `git` leads to OWNERS_GIT's, which exists once a path is protected.
GIT_WRAPPERS, GIT_IN_PLACE = f"{SOCKETS}/git", f"{KIT}/git-in-place"
SERVICE_STATES = f"{SOCKETS}/services"
# It has an empty file for each service that starts with the box, and exists once the box has started any.
ENABLED_SERVICES = "/etc/deskbox/enabled-services"
# In a box with `containers`: the engine's files, and a /proc and a /sys with nothing mounted over any part of them.
ENGINE_STORE, WHOLE_PROC, WHOLE_SYS = "/var/lib/docker", f"{SOCKETS}/kernel/proc", f"{SOCKETS}/kernel/sys"
BOX_SYS = f"{SOCKETS}/kernel/box-sys"  # where the engine, whose /sys is the whole one, has the box's
ENGINE_PROGRAMS = f"{KIT}/engine"  # first on the engine's PATH
# Where scripts/install-browser puts a browser on Ubuntu. The host image has it at the same path.
PLAYWRIGHT_CHROMIUM = "/opt/deskbox-chromium"

CGROUP, CPU_FOLDER = "/sys/fs/cgroup", "/sys/devices/system/cpu"
# The files that the guest keeps current, if the runtime has covered them.
LIVE_PROC_FILES = MEMINFO, PROC_STAT = "/proc/meminfo", "/proc/stat"

# The loopback ports that a box's outbound traffic is redirected to. Nothing else has a use for ports this low.
REDIRECT_PORT, PROXY_PORT, DNS_PORT = 1, 2, 53
# The host name that a box asks its proxy for to reach the owner's ssh-agent.
SSH_AGENT_HOST = "ssh-agent.deskbox.invalid"

# A pod's guest listens with TLS on this port, with the files of a Secret that is mounted at TLS_DIR.
TLS_PORT = 7447
TLS_DIR = "/.deskbox-keys"
GUEST_KEY_FILE, SERVER_CERT_FILE = "guest.pem", "server.crt"
# The TLS server name selects the box's requests or the pod's own.
BOX_SERVER_NAME, POD_SERVER_NAME = "deskbox-box", "deskbox-pod"

# In the host image, dpkg's database has the machine's list of packages beside the box's own. A field marks the entries
# that came from it, with a stamp of the machine's state.
DPKG = "/var/lib/dpkg"
MACHINE_STATUS, MACHINE_FIELD = "status-machine", "Deskbox-Machine"
