"""Rewriting a mirror's replies."""

import pytest

from deskbox.egress.mirrors import Mirror
from deskbox.egress.worker.mirror_gateway import _Rewriter


@pytest.mark.parametrize(
    ("path", "reply", "shown"),
    [
        ("/acme", "https://a.test/acme/x https://a.test/acmes/x", "http://127.0.0.1:2/m/x https://a.test/acmes/x"),
        ("/acme", '<a href="/acme/acme-x"> b.test/acme/x', '<a href="/m/acme-x"> b.test/acme/x'),
        ("/Zx81kQp0", r'"https:\/\/a.test\/Zx81kQp0\/x"', r'"http://127.0.0.1:2/m/x"'),
        ("/Zx81kQp0", "https://b.test/Zx81kQp0/x", "https://b.test/********/x"),
    ],
)
def test_links_become_the_alias_and_tokens_are_masked_wherever_the_reply_is_split(path, reply, shown):
    for cut in range(len(reply)):
        rewriter = _Rewriter(Mirror("https://a.test", "/m", path, ""))
        assert rewriter.feed(reply[:cut].encode()) + rewriter.feed(reply[cut:].encode(), is_last=True) == shown.encode()
