"""`deskbox ssh`, with OpenSSH's programs and rsync. asyncssh's client asks for what those cannot."""

import asyncio
import contextlib
import inspect
import os
import signal
import socket
import stat
import subprocess

import asyncssh
import psutil
import pytest

from deskbox.abilities.ssh.sftp import BoxFiles

from ..support.beds import DEADLINE
from ..support.cli import stdout_of
from ..support.person import Pty
from ..support.server import Box, ok, refused
from ..support.ssh import OpenSsh

ECHO_SERVER = """
import socket, sys, threading
def serve(listener):
    while peer := listener.accept()[0]:
        with peer:
            peer.sendall(peer.makefile("rb").read()[::-1])
unix = socket.socket(socket.AF_UNIX)
unix.bind("/tmp/echo.sock")
unix.listen()
for listener in (unix, socket.create_server(("127.0.0.1", 7000))):
    threading.Thread(target=serve, args=(listener,)).start()
print("ready", flush=True)
"""


@pytest.fixture
def ssh(box, tmp_path):
    return OpenSsh(box.server, box.name, tmp_path)


@contextlib.asynccontextmanager
async def connect(ssh, **options):
    """Connects asyncssh's client through the printed ProxyCommand."""
    (line,) = (line for line in ssh.config.read_text().splitlines() if "ProxyCommand" in line)
    proxy = ["/bin/sh", "-c", "exec " + line.split(None, 1)[1].replace("%h", ssh.host)]
    options = {"username": "default", "known_hosts": None, "client_keys": None, "agent_path": None} | options
    async with asyncssh.connect(ssh.host, proxy_command=proxy, config=None, **options) as connection:
        yield connection


def timeline(box):
    return [event["text"] for event in ok(box.get("/timeline"))["events"]]


def test_a_command_gets_and_gives_exact_bytes_and_its_exit_code(ssh, box):
    data = os.urandom(5_000_000)
    done = ssh.run("ssh", ssh.host, r"cat; printf '\377\0\r\n' >&2; exit 42", input=data)
    assert (done.returncode, done.stderr, done.stdout == data) == (42, b"\xff\0\r\n", True)
    assert ssh.output("ssh", "-oSetEnv=FRUIT=fig", ssh.host, 'test "$PWD" = "$HOME" && echo $FRUIT') == b"fig\n"
    assert ssh.output("ssh", ssh.host, "head -c 1", input=data) == data[:1]
    assert {"connected by SSH", "$ head -c 1", "exit 0: head -c 1"} <= set(timeline(box))


def test_the_command_itself_runs_a_shell_or_a_command(server, box):
    assert stdout_of(server.cli("ssh", box.name, input="echo $((6 * 7))")) == "42\n"
    assert server.cli("ssh", box.name, "--", "exit", "7").returncode == 7
    with contextlib.closing(Pty([*server.program, "ssh", box.name], server.env)) as terminal:
        terminal.type(b"stty size; exit 3\n")
        assert (terminal.wait(), b"30 100" in terminal.received) == (3, True)
    for words, advice in (["nowhere"], "nowhere"), (["--stdio"], "--config"), ([box.name, "-v"], "flags first"):
        failed = server.cli("ssh", *words)
        assert (failed.returncode, advice in failed.stderr) == (255, True), failed.stderr


def test_a_command_that_leaves_its_input_unread_has_not_failed(server, box):
    for command in (["ssh", box.name], ["exec", box.name]):
        assert stdout_of(server.cli(*command, "exec <&-; sleep 0.3", input="x" * 200_000)) == ""
    process = ok(box.post("/processes", cmd="true"))["id"]
    refused(box.post(f"/processes/{process}/stdin", close=True), 409, "stdin_closed")
    assert [text for text in timeline(box) if "failed" in text] == []


def test_the_user_name_chooses_the_user(ssh):
    assert ssh.output("ssh", f"nobody@{ssh.host}", "id -un") == b"nobody\n"
    failed = ssh.run("ssh", f"absent@{ssh.host}", "true")
    assert (failed.returncode, b"absent" in failed.stderr) == (255, True)


@pytest.mark.anyio
async def test_sessions_share_a_connection_and_have_terminals_and_signals(ssh, box):
    async with connect(ssh) as connection:
        # It reads no input, so the signal has to overtake all that is written here.
        sleeper = await connection.create_process("echo ready; sleep 1000", encoding=None)
        await sleeper.stdout.readline()
        sleeper.stdin.write(bytes(8_000_000))
        shell = await connection.create_process(term_type="vt220", term_size=(91, 17))
        shell.stdin.write("echo $TERM $PWD $(stty size)\n")
        await shell.stdout.readuntil("vt220 /workspace 17 91")
        shell.stdin.write("sh -c 'trap \"stty size\" WINCH; echo $((1 + 1))nd; while :; do sleep 0.05; done'\n")
        await shell.stdout.readuntil("2nd")
        shell.change_terminal_size(120, 40)
        await shell.stdout.readuntil("40 120")
        shell.stdin.write("\x03")
        await shell.stdout.readuntil("^C")
        shell.stdin.write("exit 5\n")
        assert (await shell.wait()).exit_status == 5
        sleeper.send_signal("TERM")
        assert (await sleeper.wait()).exit_signal[0] == "TERM"


def test_a_lost_connection_hangs_up_and_spares_what_runs_in_the_background(ssh, box):
    client = ssh.start("-tt", ssh.host, "setsid sh -c 'echo $$; exec sleep 1000' & exec sleep 1001")
    daemon = int(client.stdout.readline())
    (process,) = (each for each in box.processes() if "sleep 1001" in each["command"])
    client.kill()
    client.communicate()
    assert ok(box.get(f"/processes/{process['id']}", wait=DEADLINE))["exit_code"] == -signal.SIGHUP
    assert box.succeeds(f"kill -0 {daemon}")


@pytest.mark.anyio
async def test_a_client_that_stops_reading_holds_the_command_back_whatever_window_it_declared(ssh, box):
    async with connect(ssh) as connection:
        await (await connection.create_process("echo; read go; exec yes", window=(1 << 32) - 1)).stdout.readline()
        (proxy,) = (each for each in psutil.Process().children() if ssh.host in each.cmdline())
        proxy.suspend()
        try:
            (process,) = (each for each in box.processes() if "exec yes" in each["command"])
            ok(box.post(f"/processes/{process['id']}/stdin", data="\n"))
            sizes = [-1, 0]
            while sizes[-1] < 1_000_000 or sizes[-1] != sizes[-2]:
                sizes.append(ok(box.get(f"/processes/{process['id']}", wait=0.3))["stdout_bytes"])
                assert sizes[-1] < 30_000_000
        finally:
            proxy.kill()


def test_scp_and_rsync_copy_a_tree_both_ways(ssh, box, tmp_path):
    tree = tmp_path / "tree"
    (tree / "empty").mkdir(parents=True)
    for name, data, mode in (("large", os.urandom(3_000_000), 0o444), (os.fsdecode(b"caf\xe9 x"), b"", 0o755)):
        (tree / name).write_bytes(data)
        (tree / name).chmod(mode)
        os.utime(tree / name, (1e9, 1e9))

    def differences(copy):
        return subprocess.check_output(["rsync", "-rptcniO", "--delete", f"{tree}/", tmp_path / copy])

    ssh.output("scp", "-rp", tree, f"{ssh.host}:/tmp/by-scp")
    ssh.output("scp", "-rp", f"{ssh.host}:/tmp/by-scp", "from-scp")
    assert differences("from-scp") == b""
    assert "wrote /tmp/by-scp/large (3000000 bytes)" in timeline(box)
    ssh.output("rsync", "-rpt", f"{tree}/", f"{ssh.host}:by-rsync")
    ssh.output("rsync", "-rptz", f"{ssh.host}:by-rsync/", "from-rsync")
    assert differences("from-rsync") == b""
    missing = ssh.run("scp", f"{ssh.host}:absent", ".")
    assert (missing.returncode, b"No such file" in missing.stderr) == (1, True)


def test_sftp_changes_names_and_attributes(ssh, box):
    box.output("printf ab > /tmp/file")
    (ssh.folder / "whole").write_text("abcd")
    batch = """
        cd /tmp
        reput whole file
        mkdir folder
        rename file folder/moved
        ln -s folder/moved soft
        ln folder/moved hard
        chmod 604 soft
        put -f whole gone
        rm gone
        mkdir gone
        rmdir gone
        df
        ls -l folder
    """
    listing = ssh.output("sftp", "-b", "-", ssh.host, input=batch.encode())
    assert b"\n-rw----r--" in listing
    assert box.output("cd /tmp; cat soft; readlink soft; stat -c %h hard; test ! -e gone") == "abcdfolder/moved\n2"
    assert {"linked /tmp/soft to folder/moved", "moved /tmp/file to /tmp/folder/moved"} <= set(timeline(box))


@pytest.mark.anyio
async def test_sftp_reports_errors_and_survives_a_named_pipe(ssh, box):
    box.output("cd /tmp; touch a; printf fig > b; chmod 600 a; mkfifo pipe; ln -s absent dangling")
    async with connect(ssh, username="nobody") as connection, connection.start_sftp_client() as sftp:
        assert stat.S_ISLNK((await sftp.lstat("/tmp/dangling")).permissions)
        with pytest.raises(asyncssh.SFTPNoSuchFile):
            await sftp.stat("/tmp/dangling")
        with pytest.raises(asyncssh.SFTPPermissionDenied):
            await sftp.open("/tmp/a")
        with pytest.raises(asyncssh.SFTPFailure, match="exists"):
            await sftp.rename("/tmp/a", "/tmp/b")
        await sftp.get("/tmp/b", ssh.folder)  # this client first asks where the file has holes
        assert (ssh.folder / "b").read_text() == "fig"
        async with sftp.open("/tmp/pipe") as pipe:
            with pytest.raises(asyncssh.SFTPFailure):
                await pipe.read(1)


@pytest.mark.anyio
async def test_the_folders_that_a_connection_keeps_open_are_limited(ssh, box):
    box.output("mkdir /tmp/many; cd /tmp/many; seq 2000 | xargs touch")
    async with connect(ssh) as connection, connection.start_sftp_client() as one, connection.start_sftp_client() as two:
        requests = one._handler  # the client's own methods close each folder
        handles = [await requests.opendir(b"/tmp/many") for _ in range(256)]
        with pytest.raises(asyncssh.SFTPFailure, match="256 folders open"):
            await two.listdir("/tmp")
        with pytest.raises(asyncssh.SFTPFailure, match="too many entries"):  # noqa: PT012
            for handle in handles[:40]:
                await requests.readdir(handle)
        for handle in handles:
            await requests.close(handle)
        assert "2000" in await two.listdir("/tmp/many")


def test_no_sftp_operation_is_left_to_work_on_the_servers_own_files():
    """A new release of asyncssh may add one. Those of later protocol versions are never asked for."""
    methods = {name for name, _ in inspect.getmembers(asyncssh.SFTPServer, inspect.isfunction) if name[0] != "_"}
    helpers, later_versions = {"convert_attrs", "format_longname", "reverse_map_path"}, {"open56", "lock", "unlock"}
    assert methods - set(vars(BoxFiles)) == helpers | later_versions


def test_forwarding_reaches_the_boxs_ports_and_sockets(ssh, box, tmp_path_factory):
    box.upload("/tmp/echo.py", ECHO_SERVER.encode())
    folder, data = tmp_path_factory.mktemp("l"), os.urandom(3_000_000)
    with socket.create_server(("127.0.0.1", 0)) as free:
        socks_port = free.getsockname()[1]
    forwards = [f"-L{folder}/port:localhost:7000", f"-L{folder}/unix:/tmp/echo.sock", f"-D127.0.0.1:{socks_port}"]
    client = ssh.start("-tt", *forwards, "-oExitOnForwardFailure=yes", ssh.host, "python3 /tmp/echo.py")

    def is_echoed(family, address, greeting=b"", skipped=0):
        with socket.socket(family) as peer, peer.makefile("rb") as answer:
            peer.connect(address)
            peer.sendall(greeting)
            answer.read(skipped)
            peer.sendall(data)
            peer.shutdown(socket.SHUT_WR)
            return answer.read() == data[::-1]

    try:
        assert client.stdout.readline() == b"ready\r\n"
        assert is_echoed(socket.AF_UNIX, f"{folder}/port")
        assert is_echoed(socket.AF_UNIX, f"{folder}/unix")
        socks4_request = b"\4\1" + (7000).to_bytes(2) + socket.inet_aton("127.0.0.1") + b"\0"
        assert is_echoed(socket.AF_INET, ("127.0.0.1", socks_port), socks4_request, 8)
    finally:
        client.kill()
        client.communicate()
    assert "forwarded a connection to 7000 by SSH" in timeline(box)


@pytest.mark.anyio
async def test_nothing_but_the_box_is_reached_and_the_box_gets_no_way_back(ssh):
    settings = ssh.output("ssh", "-GT", ssh.host).decode().splitlines()
    assert {"forwardagent no", "forwardx11 no"} <= set(settings)
    with socket.create_server(("127.0.0.1", 0)) as on_machine:
        port = on_machine.getsockname()[1]
        async with connect(ssh, agent_path=str(ssh.folder / "agent"), agent_forwarding=True) as connection:
            assert (await connection.run("echo $SSH_AUTH_SOCK")).stdout == "\n"
            with pytest.raises(asyncssh.ChannelOpenError, match="Nothing listens"):
                await connection.open_connection("localhost", port)
            with pytest.raises(asyncssh.ChannelOpenError, match="own ports"):
                await connection.open_connection("127.0.0.2", port)
            with pytest.raises(asyncssh.ChannelListenError):
                await connection.forward_remote_port("127.0.0.1", 0, "127.0.0.1", port)
            with pytest.raises(asyncssh.ChannelListenError):
                await connection.forward_remote_path(str(ssh.folder / "back"), str(ssh.folder / "agent"))
            await asyncio.wait_for(connection.run("true", check=True), DEADLINE)


def test_a_remote_server_goes_by_the_callers_token(server, box, tmp_path):
    token = ok(server.owner.post("/v1/tokens", json={"box": box.name}))
    ssh = OpenSsh(server, box.name, tmp_path, {"DESKBOX_URL": server.url, "DESKBOX_TOKEN": token["token"]})
    assert token["token"] not in ssh.config.read_text()
    del ssh.env["DESKBOX_URL"]
    assert ssh.run("ssh", f"{server.create().name}.deskbox", "true").returncode == 255

    ok(box.post("/control/take", person="Ada"))
    for program, *args in ("ssh", ssh.host, "true"), ("scp", ssh.config, f"{ssh.host}:/tmp/new"):
        assert ssh.run(program, *args).returncode != 0
    assert not box.succeeds("test -e /tmp/new")
    ok(box.post("/control/release", person="Ada"))

    client = ssh.start(ssh.host, "echo ready; cat")
    assert client.stdout.readline() == b"ready\n"
    server.owner.delete(f"/v1/tokens/{token['id']}").raise_for_status()
    assert client.wait(DEADLINE) == 255
    client.communicate()
    assert b"does not accept the token" in ssh.run("ssh", ssh.host, "true").stderr


def test_a_local_server_goes_by_the_callers_token_too(server, box, tmp_path):
    token = ok(server.owner.post("/v1/tokens", json={"box": box.name}))["token"]
    ssh = OpenSsh(server, box.name, tmp_path, {"DESKBOX_TOKEN": token})
    ssh.output("ssh", ssh.host, "true")
    assert {event["by"]["type"] for event in ok(box.get("/timeline", kind="ssh"))["events"]} == {"agent"}


def test_what_is_changed_in_the_projects_box_can_be_undone(server, tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    for name in ("by-shell", "by-scp"):
        (project / name).write_text("mine")
    assert stdout_of(server.cli("ssh", cwd=project, input="pwd")) == f"{project}\n"
    assert stdout_of(server.cli("ssh", "--", "pwd", cwd=project)) == f"{project}\n"
    (info,) = (each for each in ok(server.owner.get("/v1/boxes"))["boxes"] if each["workspace"] == str(project))
    ssh = OpenSsh(server, Box(server, info).name, tmp_path)
    ssh.output("scp", project / "by-scp", f"{ssh.host}:")
    ssh.output("rsync", "-a", f"{project}/", f"{ssh.host}:src/")
    assert ssh.output("ssh", ssh.host, "cat ~/by-scp ~/src/by-scp") == b"minemine"
    ssh.output("ssh", ssh.host, f"cat > {project}/by-shell", input=b"theirs")
    ssh.output("scp", ssh.config, f"{ssh.host}:{project}/by-scp")
    assert "mine" not in {path.read_text() for path in project.glob("by-*")}
    (project / "later").write_text("mine")
    stdout_of(server.cli("undo", "--yes", cwd=project))
    assert {path.name: path.read_text() for path in project.iterdir()} == dict.fromkeys(
        ("by-shell", "by-scp", "later"), "mine"
    )
