import asyncio
import contextlib
import ssl

import pytest

from deskbox.egress.worker.sniff import UNREADABLE, Sniffer


def client_hello(name):
    outgoing = ssl.MemoryBIO()
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), outgoing, server_hostname=name).do_handshake()
    return outgoing.read()


def sniff(first, rest=b""):
    """Returns the name that is found, and the bytes that would be forwarded."""

    async def run():
        reader = asyncio.StreamReader()
        reader.feed_data(rest)
        reader.feed_eof()
        sniffer = Sniffer(reader, first)
        return await sniffer.peek(60), await sniffer.read()

    return asyncio.run(run())


@pytest.mark.parametrize(
    ("data", "name"),
    [
        (b"GET / HTTP/1.1\r\nHost: A.test.:8080\r\n\r\n", "a.test"),
        (b"GET http://b.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n", "b.test"),
        (b"GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n", UNREADABLE),
        (b"GET / HTTP/1.1\r\nHost: a.te", UNREADABLE),
        (b"SSH-2.0-client\r\n", None),
    ],
)
def test_the_host_of_a_request_is_read_without_consuming_it(data, name):
    assert sniff(data) == (name, data)


@pytest.mark.parametrize("cut", [1, 5, 100])
def test_the_name_in_a_tls_hello_is_read_across_packets(cut):
    hello = client_hello("A.test")
    assert sniff(hello[:cut], hello[cut:]) == ("a.test", hello)


def test_a_tls_hello_may_have_no_name():
    assert sniff(client_hello(None))[0] is None
