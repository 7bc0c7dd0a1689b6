"""Ubuntu's AppArmor rules for the emulated machine. Nothing here is ever loaded into the tests' own kernel.

The parser and the profile bwrap-userns-restrict are upstream's, from Debian 13. Debian's kernel lacks Ubuntu's patch,
which moves an unconfined process that makes a user namespace to a profile without capabilities, and ignores the rule
`userns`. So the user's session has such a profile from its start, and a file stands in for the patch's sysctl.
"""

import contextlib
import shlex
import subprocess

from . import roots, vm
from .beds import need_programs, need_root

# As from `unconfined`, executing a program that has a profile changes to that profile.
_SESSION = """
abi <abi/4.0>,
profile session flags=(attach_disconnected, mediate_deleted) {
  file rwlkm /{**,},
  pix /**,
  network, unix, ptrace, signal, mqueue, userns, mount, umount, pivot_root,
  deny capability,
}
"""
_LIBRARIES = "/opt/apparmor/usr/lib/x86_64-linux-gnu"
_PARSER_SCRIPT = f"""#!/bin/sh
exec {_LIBRARIES}/ld-linux-x86-64.so.2 --library-path {_LIBRARIES} /opt/apparmor/usr/sbin/apparmor_parser "$@"
"""

PARSER = "/opt/apparmor/bin/apparmor_parser"
SET_UP = shlex.join(["env", "PATH=/opt/apparmor/bin:/usr/bin:/bin", str(vm.CHECKOUT / "scripts/install-apparmor")])
ENTER_SESSION = "echo 'exec session' > /proc/self/attr/apparmor/exec"
"""A shell command, after which the next program is restricted as Ubuntu restricts an ordinary user's."""
SHOW_SYSCTL = "mount -t tmpfs none /proc/sys/kernel; echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns"
"""A shell command for a mount namespace of its own."""


def packages():
    def build(draft):
        need_root()
        need_programs("mmdebstrap")
        argv = ["mmdebstrap", "--quiet", "--variant=extract", "--include=apparmor,apparmor-profiles", "--format=tar"]
        done = subprocess.run([*argv, "trixie", draft], capture_output=True, text=True, stdin=subprocess.DEVNULL)
        assert done.returncode == 0, done.stderr

    return roots.cached("apparmor-trixie", build)


def install(machine):
    """Gives the machine AppArmor's parser and the session's profile, which attaches to no program."""
    if machine.run(f"test -e {PARSER}").returncode:
        machine.copy_in(packages(), "/var/tmp/apparmor.tar")
        machine.output(f"""
            mkdir -p /opt/apparmor/bin; cd /opt/apparmor
            tar xf /var/tmp/apparmor.tar ./etc ./usr/sbin ./usr/share/apparmor ./usr/lib/x86_64-linux-gnu
            cp -R etc/apparmor.d /etc
            echo {shlex.quote(_PARSER_SCRIPT)} > {PARSER}; chmod +x {PARSER}
            echo {shlex.quote(_SESSION)} | {PARSER} --replace --skip-cache""")


@contextlib.contextmanager
def restricted_bubblewrap(machine):
    """Loads the profile that Ubuntu has had since 25.04."""
    profile = "/etc/apparmor.d/bwrap-userns-restrict"
    machine.output(f"""
        cp /opt/apparmor/usr/share/apparmor/extra-profiles/bwrap-userns-restrict {profile}
        {PARSER} --replace --skip-cache {profile}""")
    try:
        yield
    finally:
        machine.output(f"{PARSER} --remove {profile}; rm {profile}")
