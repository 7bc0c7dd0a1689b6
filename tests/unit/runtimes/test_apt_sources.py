"""Which of the machine's apt sources a box gets."""

import pytest

from deskbox.egress.mirrors import Mirrors
from deskbox.runtimes.namespaces.host_image import apt


def carried(folder, name, text):
    (folder / "sources.list.d").mkdir(exist_ok=True)
    (folder / "sources.list.d" / name).write_bytes(text.encode())
    mirrors = Mirrors()
    return "".join(apt.sources(mirrors, folder).values()), mirrors.addresses


@pytest.mark.parametrize(
    "url",
    [
        "http://mirror.test/debian-security",
        "https://mirror.test:8443/node_20.x/",
        "https://mirror.test/ubuntu/22.04/prod",
        "https://mirror.test/repositories/devel:/kubic/xUbuntu_22.04/",
    ],
)
def test_a_plain_source_is_kept_without_comments_however_the_file_was_saved(tmp_path, url):
    line = f"deb [arch=amd64 signed-by=/usr/share/keyrings/a.gpg] {url} stable main"
    text, addresses = carried(tmp_path, "a.list", f"\ufeff{line}\r\n# deb https://me:hunter2@old.test/ stable main\r\n")
    assert (text, [host for host, _ in addresses]) == (f"{line}\n", ["mirror.test"])


@pytest.mark.parametrize(
    "url",
    [
        "https://me:hunter2@mirror.test/debian",
        "https://mirror.test/debian?key=hunter2",
        "https://mirror.test/a8Kq2LmZx0PwR7tY/team/deb",
        "https://mirror.test/0123456789abcdef0123456789abcdef/deb",
        "https://private.test/debian",
        "file:/srv/packages",
    ],
)
def test_a_source_that_has_or_needs_a_login_is_left_out(tmp_path, url):
    (tmp_path / "auth.conf").write_text("machine private.test login me password hunter2\n")
    assert carried(tmp_path, "a.list", f"deb {url} stable main\n") == ("", set())
    stanza = "Types: deb\nURIs: {}\nSuites: stable\n\n"
    both = stanza.format(url) + stanza.format(f"{url} http://open.test/debian")
    assert carried(tmp_path, "b.sources", both) == (stanza.format("http://open.test/debian"), {("open.test", 80)})
