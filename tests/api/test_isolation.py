"""A box cannot reach the host's secrets, sockets, files or risky kernel interfaces."""

import socket
from pathlib import Path

from ..support.beds import need
from ..support.mounts import SET_ID_CALLS
from ..support.server import ok, refused

# Each is harmless in itself; the test looks only at whether it was refused.
REFUSED_CALLS = """
import ctypes, errno, fcntl, os, pty, socket, termios
libc = ctypes.CDLL(None, use_errno=True)
seccomp = ctypes.CDLL("libseccomp.so.2")
def refused(action):
    try:
        action()
    except OSError as error:
        return error.errno in (errno.EPERM, errno.ENOSYS, errno.EAFNOSUPPORT)
def call(name, *args):
    if libc.syscall(seccomp.seccomp_syscall_resolve_name(name.encode()), *args) < 0:
        raise OSError(ctypes.get_errno(), name)
names = "keyctl", "add_key", "bpf", "io_uring_setup", "mount"
calls = {name: lambda name=name: call(name, 0, 0, 0, 0, 0) for name in names}
calls["userns"] = lambda: call("unshare", 0x10000000)
calls["vsock"] = lambda: socket.socket(socket.AF_VSOCK)
calls["tiocsti"] = lambda: fcntl.ioctl(0, termios.TIOCSTI, b"x")
print([name for name, action in calls.items() if not refused(action)])
"""


def test_a_box_finds_no_canary_anywhere(server):
    (server.user_home / "secret").write_text("canary-home")
    (server.home / "secret").write_text("canary-state")
    server.create().output(
        "echo canary-neighbour | tee /root/a /workspace/a /tmp/a /usr/local/a /dev/shm/a; sleep 600 >/dev/null 2>&1 &"
    )
    box = server.default
    box.output("echo canary-own > /tmp/own")
    patterns = f"-e canary-[a-z] -e {server.owner_token} -e {server.agent_token} -e CANARY=pear -e TOKEN=plum"
    box.upload("/dev/shm/patterns", "\n".join(patterns.split()[1::2]).encode())
    places = (
        "$(ls -d /* /.deskbox | grep -vxE '/(usr|proc|sys|dev|bin|sbin|lib.*)') /usr/local/a /dev/shm/a /proc/*/environ"
    )
    assert box.run(f"grep -rlsf /dev/shm/patterns {places}")["stdout"] == "/tmp/own\n"
    assert not box.succeeds(f"ls {server.home} || ls {server.user_home} || pgrep -x sleep")
    assert box.output("cut -d: -f2 /etc/shadow /etc/gshadow | sort -u") == "*"


def test_a_box_sees_no_socket_of_the_machine(server):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(socket.AF_UNIX) as abstract:
        abstract.bind(f"\0canary-{tcp.getsockname()[1]}")
        abstract.listen()
        box = server.create()
        for port in (tcp.getsockname()[1], server.owner.base_url.port):
            assert "refused" in box.run(f": < /dev/tcp/127.0.0.1/{port}")["stderr"]
        assert not box.succeeds("grep canary /proc/net/unix")


def test_a_boxs_root_is_not_the_machines(box):
    assert box.output("id -u; awk '$2 == 0 && $3 > 1' /proc/self/uid_map") == "0"
    assert not box.succeeds("touch /.deskbox/mine || echo 1 > /proc/sys/vm/drop_caches || mknod /tmp/disk b 1 0")
    box.run("touch /usr/bin/mine")
    assert not Path("/usr/bin/mine").exists()
    assert box.output("grep -E 'NoNewPrivs|Seccomp:' /proc/self/status").split() == [
        "NoNewPrivs:",
        "1",
        "Seccomp:",
        "2",
    ]
    assert not box.succeeds("test -w /sys/fs/cgroup/memory/memory.limit_in_bytes -o -w /sys/fs/cgroup/memory.max")


def test_no_process_of_a_box_has_or_can_gain_a_capability_beyond_the_nine(box):
    nine = 0x401FB
    ok(box.post("/terminals", name="idle"))
    sets = box.output("grep -h ^Cap /proc/[0-9]*/status | sort -u").splitlines()
    assert f"CapBnd:\t{nine:016x}" in sets
    assert [line for line in sets if int(line.split()[1], 16) & ~nine] == []


def test_risky_kernel_interfaces_are_blocked(box):
    assert box.output(None, argv=["/usr/bin/python3", "-c", REFUSED_CALLS]) == "[]"


def test_a_box_leaves_no_set_id_file_in_a_host_folder(server):
    create = "import os; os.open('made', os.O_CREAT, 0o4755)"
    server.default.output(
        f'cp /bin/true copy && chmod 6750 copy && install -m 6711 /bin/true third && python3 -c "{create}"'
    )
    server.default.output(None, argv=["/usr/bin/python3", "-c", SET_ID_CALLS])
    modes = {path.name: path.stat().st_mode & 0o7777 for path in server.workspace.iterdir()}
    assert modes == {"copy": 0o750, "third": 0o711, "made": 0o755, "a": 0o700, "b": 0o600, "c": 0o640, "d": 0o2775}
    assert (server.workspace / "a").read_text() == "written"


def test_a_set_id_call_has_the_rights_of_its_caller_and_no_more(server):
    box = server.default
    need(box.succeeds("touch /tmp/one && chown 1 /tmp/one"), "subordinate ids")
    for command, error in (
        ("setpriv --reuid=1 --regid=1 --clear-groups --inh-caps=-all chmod 4777 /etc/passwd", "not permitted"),
        ("chmod 4777 /.deskbox/empty", "Read-only"),
        (f"python3 -c \"import os; os.chmod('/../..{server.home}', 0o4777)\"", "No such file"),
        ("python3 -c \"import os; os.open('/etc/passwd', os.O_CREAT | os.O_EXCL, 0o4777)\"", "File exists"),
    ):
        assert error in box.run(command)["stderr"], command
    assert box.output("stat -c %a /etc/passwd") == "644"


def test_a_mount_is_not_followed_once_a_box_has_made_it_a_link(server, tmp_path):
    (tmp_path / "canary").write_text("pear")
    (server.workspace / "data").mkdir()
    box = server.create(mounts=[{"source": str(server.workspace / "data"), "target": "/data"}])
    ok(box.post("/stop"))
    server.default.output(f"rmdir data; ln -s {tmp_path} data")
    assert "link" in refused(box.post("/start"), 409, "mount_replaced")


def test_a_box_under_the_supervisor_cannot_have_a_seccomp_listener_of_its_own(server, box):
    # With no filter given, the call is harmless: the kernel's own answer is EFAULT.
    probe = """
import ctypes, errno
libc = ctypes.CDLL(None, use_errno=True)
libc.syscall(ctypes.CDLL("libseccomp.so.2").seccomp_syscall_resolve_name(b"seccomp"), 1, 8, None)
print(errno.errorcode[ctypes.get_errno()])
"""
    assert [each.output("/usr/bin/python3 -", stdin=probe) for each in (server.default, box)] == ["EBUSY", "EFAULT"]


def test_a_refused_port_of_localhost_gets_a_note_unless_the_box_has_host_ports(server, box):
    assert f"add-port -b {ok(box.get())['name']}" in box.run("curl -sS localhost:5432")["note"]
    assert "add-port" in box.run("bash -c ': </dev/tcp/127.0.0.1/5432'")["note"]
    assert server.create(host_ports=[5433]).run("curl -sS localhost:5432")["note"] is None
