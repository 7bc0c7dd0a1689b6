"""The launcher's jobs. Each runs in a fork of its own, and returns a message and file descriptors."""

import contextlib
import fcntl
import os
import resource
import socket
import subprocess
from pathlib import Path
from typing import Any, NoReturn

from ....guest.shared import covers, mount_calls, netns
from ....guest.shared.inodes import closing
from ...confinement import CAPABILITIES
from ...local import identity_of, write_instance
from . import host_view, kernel, machine, nesting, set_id, users
from .rootfs import Ownership, RootBuilder

Message = dict[str, Any]
JobResult = tuple[Message, list[int]]

STAGE = "/tmp"
"""Where bubblewrap finds the root, in the job's own mount namespace. It has no permission to enter DESKBOX_HOME."""

_NS_GET_USERNS = 0xB701


def make_user_namespace(request: Message, fds: list[int]) -> JobResult:
    return {}, [users.unprivileged_namespace(request["uids"], request["gids"])]


def run(request: Message, fds: list[int]) -> JobResult:
    """Runs a program with access to every box's files. `fds` has the user namespace, if one is needed."""
    for namespace in fds:
        mount_calls.setns(namespace)
    result = subprocess.run(request["argv"], capture_output=True, text=True, errors="replace", check=False)
    return {"status": result.returncode, "stdout": result.stdout[:1000], "stderr": result.stderr[:1000]}, []


def probe_id_mapped_layers(request: Message, fds: list[int]) -> JobResult:
    """Fails unless the machine's folders can be id-mapped layers of an overlay."""
    enter_own_mounts()
    views = host_view.HostViews(STAGE, users.privileged_namespace(request["uids"], request["gids"]), None)
    for name, source in request["sources"].items():
        views.layers(name, source)
    return {}, []


def make_skeleton(request: Message, fds: list[int]) -> JobResult:
    for namespace in fds:
        mount_calls.setns(namespace)
    enter_own_mounts()
    return {}, [host_view.make_skeleton(request["sources"], request["owner"], STAGE)]


def enter_own_mounts(other_namespaces: int = 0) -> None:
    kernel.unshare(kernel.NEW_MOUNTS | other_namespaces)
    kernel.mount("/", "/", None, kernel.MS_REC | kernel.MS_SLAVE)
    os.umask(0o022)


def swap_owners(request: Message, fds: list[int]) -> JobResult:
    """Copies an image's layer for the boxes in which a user has changed places with root."""
    mount_calls.setns(fds[0])
    staging = f"{request['target']}.{os.getpid()}"
    try:
        os.mkdir(staging)
        kernel.run("cp", "-a", "--", *request["trees"], staging)
        users.swap_owners(staging, *request["swap"])
        kernel.run("sync", "--file-system", "--", staging)
        os.rename(staging, request["target"])
    finally:
        kernel.run("rm", "-rf", "--", staging)
    return {}, []


def listen(request: Message, fds: list[int]) -> JobResult:
    """Opens new listeners in a running box's network namespace."""
    network = os.open(f"/proc/{request['pid']}/ns/net", os.O_RDONLY)
    if identity_of(request["pid"]) != request["identity"]:
        raise ProcessLookupError(0, "the box has ended")
    if not request["privileged"]:
        mount_calls.setns(fcntl.ioctl(network, _NS_GET_USERNS))
    mount_calls.setns(network)
    redirected = False
    if request["redirect"]:
        with contextlib.suppress(OSError):
            netns.redirect()
            redirected = True
    return {"redirected": redirected}, [netns.listen(role).detach() for role in request["roles"]]


def add_covers(request: Message, fds: list[int]) -> JobResult:
    """Mounts the covers and pins that a running box lacks. `pid` is its guest's."""
    process = os.open(f"/proc/{request['pid']}", os.O_PATH)
    if identity_of(request["pid"]) != request["identity"]:
        raise ProcessLookupError(0, "the box has ended")
    for namespace in fds:
        mount_calls.setns(namespace)
    enter_own_mounts()
    host_root = os.open("/", os.O_PATH)
    folders = covers.missing(process, request["folders"], host_root)
    if folders and request["containers"]:  # and the mount namespaces that it has made would go without them
        raise RuntimeError("a box with containers could unmount them")
    ownership = Ownership(request, os.open("ns/user", os.O_RDONLY, dir_fd=process), host_root)
    covers.add(process, folders, host_root, ownership.clone, "/proc")
    return {}, []


def start(request: Message, fds: list[int]) -> JobResult:
    """Builds a box's mounts and network, then runs bubblewrap in a user namespace that has no power over either."""
    guest_socket, log, *namespaces = fds
    for namespace in namespaces:
        mount_calls.setns(namespace)
    enter_own_mounts(kernel.NEW_NETWORK)
    ours, theirs = socket.socketpair()
    pid = os.fork()
    if pid == 0:
        ours.close()
        _become_box(request, theirs, guest_socket, log)
    theirs.close()

    record = request["record"]
    if request.get("containers"):
        nesting.join_network(ours, pid)
    warnings = _set_up_network(request, record)
    listeners = [netns.listen(role) for role in record["roles"]]
    _expect(ours, b"entered")
    uids, gids = request["uids"], request["gids"]
    if not request["privileged"]:
        uids, gids = map(users.swapped, (uids, gids), request["swap"])
    users.write_maps(pid, uids, gids)
    root = f"{request['folder']}/root"
    warnings += _build_root(root, request, pid)
    # Recorded before it runs, so that a crash at any point leaves no box that the next server cannot find.
    record |= {"pid": pid, "identity": identity_of(pid)}
    write_instance(Path(request["folder"]), record)
    kernel.mount(root, STAGE, None, kernel.MS_MOVE)  # last, as DESKBOX_HOME may lie under it
    if request.get("containers"):
        nesting.pin_mount_points(STAGE)
    ours.send(b"go")
    return {"record": record, "warnings": warnings}, [listener.detach() for listener in listeners]


def _set_up_network(request: Message, record: Message) -> list[str]:
    netns.bring_up()
    if "redirect" in record["roles"]:
        try:
            netns.redirect()
        except OSError as error:
            record["env"] |= request["proxy_env"]
            return [
                f"This kernel cannot redirect a box's traffic ({error.strerror}), so only programs that honour "
                "HTTP_PROXY reach the network. Load the modules nf_tables, nft_chain_nat and nft_redir."
            ]
    return []


def mount_disk(request: Message) -> None:
    """Mounts the box's disk image. If the box is running, this is a second mount of the same loop device."""
    options = "loop,discard,noinit_itable,nosuid,nodev"
    kernel.run("mount", "-n", "-t", "ext4", "-o", options, request["disk"], request["layer"])


def _build_root(root: str, request: Message, pid: int) -> list[str]:
    if request["disk"]:
        mount_disk(request)
    os.makedirs(root, exist_ok=True)
    namespace = os.open(f"/proc/{pid}/ns/user", os.O_RDONLY)
    builder = RootBuilder(root, request, namespace)
    base, *others = request["mounts"]
    builder.apply(base)
    # Without this, mounting a folder that holds DESKBOX_HOME would copy the half-built root into itself.
    kernel.mount(root, root, None, kernel.MS_UNBINDABLE)
    for step in others:
        builder.apply(step)
    kernel.mount(root, root, None, mount_calls.MS_PRIVATE)
    builder.mount_point("/proc", folder=True)
    if request.get("containers"):
        nesting.mount_whole_sys(builder, request["record"]["cgroup"])
    return builder.warnings


def _expect(channel: socket.socket, expected: bytes) -> None:
    received = channel.recv(1000)
    if received != expected:
        raise OSError(0, received.decode(errors="replace") or "the box's first process ended")


def _become_box(request: Message, job: socket.socket, guest_socket: int, log: int) -> NoReturn:
    try:
        os.setsid()
        for join_file in request["cgroups"]:
            with closing(os.open(join_file, os.O_WRONLY)) as fd:
                os.write(fd, b"0")
        # Opened now, as the box's user may have no right to the folder that it lies in.
        bubblewrap = os.open(request["bubblewrap"], os.O_RDONLY)
        seccomp = os.memfd_create("seccomp")
        os.pwrite(seccomp, bytes.fromhex(request["seccomp"]), 0)
        kernel.unshare(kernel.NEW_USERS | (kernel.NEW_NETWORK if request.get("containers") else 0))
        job.send(b"entered")
        machine.enter(**request.get("machine", {}))
        _expect(job, b"go")
        if request.get("containers"):
            nesting.enter_top_root()
            request["set_id"]["store"] = nesting.store_identity(STAGE)
        if settings := request.get("set_id"):
            set_id.install_filter(settings)
        os.dup2(log, 1)
        os.dup2(log, 2)
        with contextlib.suppress(PermissionError):  # a namespace of one user forbids it
            os.setgroups([])
        os.setresgid(0, 0, 0)
        os.setresuid(0, 0, 0)
        if processes := request["process_limit"]:
            hard = resource.getrlimit(resource.RLIMIT_NPROC)[1]
            resource.setrlimit(resource.RLIMIT_NPROC, (processes if hard < 0 else min(processes, hard),) * 2)
        # bubblewrap needs them all for its work, and leaves the bounding set alone in a namespace that it did not make.
        if not request.get("containers"):
            kernel.limit_capabilities(CAPABILITIES.values(), except_for_next_program=True)
        for fd in (bubblewrap, seccomp, guest_socket):
            os.set_inheritable(fd, True)
        argv = ["bwrap", "--seccomp", str(seccomp), *request["arguments"], str(guest_socket)]
        os.execve(bubblewrap, argv, {})
    except OSError as error:
        with contextlib.suppress(OSError):
            os.write(log, f"{error}\n".encode())
            job.send(str(error).encode())
    finally:
        os._exit(1)
