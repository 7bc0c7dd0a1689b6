"""What file requests cost the server."""

from pathlib import Path

from ..support.files import edited
from ..support.server import ok


def test_an_edit_takes_none_of_the_servers_memory(new_server):
    box = new_server().start().create()

    def peak_kb():
        return int(Path(f"/proc/{box.server.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0])

    edited(box, b"warm up", "up", "down")
    box.output("yes 10,20,30,40,50,60,7 | head -c 10000000 > table; tr , ';' < table > expected")
    before = peak_kb()
    ok(box.post("/files/edit", path="table", old_text=",", new_text=";", replace_all=True))
    assert peak_kb() - before < 20_000
    box.output("cmp table expected")
