"""An engine behind mutual TLS on loopback, as one on another machine would be."""

import asyncio
import contextlib
import socket
import ssl
import threading

import trustme


@contextlib.contextmanager
def over_tls(engine, folder):
    """Serves the engine over TLS and yields the environment variables that point at it."""
    authority = trustme.CA()
    client = authority.issue_cert("client.test")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    client.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=folder / "ca.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("127.0.0.1").configure_cert(context)
    with forwarding(socket.create_server(("127.0.0.1", 0)), engine.socket, context) as port:
        yield {"DOCKER_HOST": f"tcp://127.0.0.1:{port}", "DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": str(folder)}


@contextlib.contextmanager
def forwarding(listener, target, tls=None):
    """Forwards connections to a socket path or a (host, port). Leaving the block closes every connection."""

    async def copy(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(1 << 18):
                writer.write(data)
                await writer.drain()

    async def join(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(asyncio.CancelledError, OSError):
            far = await (
                asyncio.open_connection(*target) if isinstance(target, tuple) else asyncio.open_unix_connection(target)
            )
            await asyncio.gather(copy(reader, far[1]), copy(far[0], writer))

    async def serve():
        server = await asyncio.start_server(join, sock=listener, ssl=tls)
        await asyncio.to_thread(done.wait)
        server.close()

    done, port = threading.Event(), listener.getsockname()[1]
    thread = threading.Thread(target=asyncio.run, args=(serve(),))
    thread.start()
    try:
        yield port
    finally:
        done.set()
        thread.join()
