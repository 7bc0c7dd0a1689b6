"""What `deskbox` offers a shell. tests/system has the shells themselves."""

import socket

from ..support.server import ok
from ..support.snapshots import delete_snapshots, take


def offered(server, tmp_path, line, **env):
    answer = tmp_path / "completions"
    answer.write_text("")
    env |= {"_ARGCOMPLETE": "1", "_ARGCOMPLETE_SHELL": "fish", "_ARGCOMPLETE_IFS": "\n"}
    env |= {"_ARGCOMPLETE_STDOUT_FILENAME": str(answer), "COMP_LINE": line, "COMP_POINT": str(len(line))}
    assert server.cli(env=env, cwd=tmp_path).stderr == ""
    return set(answer.read_text().split())


def test_each_argument_gets_values_of_its_kind(server, box, tmp_path):
    snapshot = take(box, name="before")
    token = ok(server.owner.post("/v1/tokens", json={"box": box.name}))
    (tmp_path / "shown\x1b[2J").touch()
    (tmp_path / "shown").touch()
    try:
        assert offered(server, tmp_path, "deskbox snapshot ") >= {"take", "export"}
        assert offered(server, tmp_path, "deskbox diff -b ") >= {box.name}
        assert offered(server, tmp_path, f"deskbox rollback {box.name} ") >= {"before", snapshot}
        assert offered(server, tmp_path, "deskbox snapshot rm bef") == {"before"}
        assert offered(server, tmp_path, "deskbox token revoke ") >= {token["id"]}
        assert offered(server, tmp_path, "deskbox snapshot import sho") == {"shown"}
        assert offered(server, tmp_path, "deskbox exec ") >= {box.name}
        assert offered(server, tmp_path, f"deskbox exec {box.name} ") == set()
        assert offered(server, tmp_path, "deskbox run cl") == {"claude"}
        assert offered(server, tmp_path, "deskbox create ") == set()
    finally:
        delete_snapshots(server)


def test_no_server_is_started_or_waited_for(server, tmp_path):
    home = tmp_path / "home"
    assert offered(server, tmp_path, "deskbox ssh ", DESKBOX_HOME=str(home)) == set()
    assert not home.exists()
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}"
        assert offered(server, tmp_path, "deskbox ssh ", DESKBOX_URL=url) == set()
