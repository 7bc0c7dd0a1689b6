"""SSH into an image that has neither sshd nor sftp-server, on each runtime that has images."""

import os

from ..support.ssh import OpenSsh


def test_commands_terminals_and_scp_work_in_busybox(image_server, tmp_path):
    ssh, data = OpenSsh(image_server, image_server.create().name, tmp_path), os.urandom(2_000_000)
    (tmp_path / "sent").write_bytes(data)
    ssh.output("scp", "sent", f"{ssh.host}:file")
    assert ssh.output("ssh", ssh.host, "cat file -", input=b"\xff") == data + b"\xff"
    ssh.output("scp", f"{ssh.host}:file", "received")
    assert (tmp_path / "received").read_bytes() == data
    assert ssh.run("ssh", "-tt", ssh.host, input=b"test -t 0 && exit 9\n").returncode == 9
