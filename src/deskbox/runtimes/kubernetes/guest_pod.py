"""A pod with a running guest: its mutual TLS keys, and the requests that the runtime itself sends to that guest."""

import asyncio
import contextlib
import dataclasses
import datetime
import functools
import socket
import ssl
import tempfile
from pathlib import Path
from typing import Annotated, TypeVar

import pydantic
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from ...base.errors import DeskboxError
from ...base.tasks import BackgroundTasks, backoff, run_until_first_done
from ...guest.shared import locations
from ...guest.shared.locations import BOX_SERVER_NAME, POD_SERVER_NAME
from ...guest.shared.protocol import GuestError
from ...guest.shared.requests import POD_END, POD_USAGE, Request
from ...transport import Fields, Link, LinkLostError, TlsSocket, sanitize
from ..relayed import Relay
from . import status
from .api import ApiError
from .manifests import GRACE_SECONDS
from .pods import Pods
from .streams import Dialer, unwrap_tls
from .watch import PodState

_TIMEOUT = 60
_READY_TIMEOUT = 30
# An idle box should cost as few descriptors as it can.
_IDLE_SECONDS = 5
_END_TIMEOUT = GRACE_SECONDS + 10

_Count = Annotated[int, pydantic.Field(ge=0, lt=1 << 63)]
_Model = TypeVar("_Model", bound=pydantic.BaseModel)

# A key lasts as long as its pod, and no clock may expire it sooner.
_VALID = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)


class EmptyResponse(pydantic.BaseModel):
    """The guest's empty response."""


class UsageResponse(pydantic.BaseModel):
    memory_bytes: _Count
    cpu_seconds: Annotated[float, pydantic.Field(ge=0, allow_inf_nan=False)]
    processes: _Count


class DiskResponse(pydantic.BaseModel):
    bytes: _Count


@dataclasses.dataclass(frozen=True)
class Keys:
    """The server's side of a pod's keys. The field names are stored with the box.

    The guest and the server each trust the other's certificate, and no authority.
    """

    own: str = dataclasses.field(repr=False)
    """The server's private key and certificate."""
    guests_certificate: str

    def context(self, private_folder: Path) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
        context.load_verify_locations(cadata=self.guests_certificate)
        with tempfile.NamedTemporaryFile("w", dir=private_folder) as file:  # ssl loads keys only from files
            file.write(self.own)
            file.flush()
            context.load_cert_chain(file.name)
        return context


def generate_keys() -> tuple[Keys, dict[str, str]]:
    """Returns the server's side of new keys, and the files of the guest's side."""
    (server_key, server_certificate), (guest_key, guest_certificate) = _identity("server"), _identity("guest")
    files = {locations.GUEST_KEY_FILE: guest_key + guest_certificate, locations.SERVER_CERT_FILE: server_certificate}
    return Keys(server_key + server_certificate, guest_certificate), files


def _identity(role: str) -> tuple[str, str]:
    key, pem = ec.generate_private_key(ec.SECP256R1()), serialization.Encoding.PEM
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"deskbox {role}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), *_VALID)
        .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return private.decode(), certificate.public_bytes(pem).decode()


class GuestPod:
    def __init__(self, pods: Pods, dialer: Dialer, pod: PodState, keys: Keys, private_folder: Path) -> None:
        self._pods, self._dialer, self._private_folder = pods, dialer, private_folder
        self.pod, self.keys = pod, keys
        self._link: Link | None = None
        self._connect_lock = asyncio.Lock()
        self._open_requests, self._relay_tasks = 0, BackgroundTasks()
        self._idle_timer: asyncio.TimerHandle | None = None

    @functools.cached_property
    def _tls(self) -> ssl.SSLContext:
        return self.keys.context(self._private_folder)

    @property
    def is_redirected(self) -> bool:
        return bool(status.container(self.pod, status.REDIRECT))

    async def dial(self, service: str = BOX_SERVER_NAME) -> TlsSocket:
        """Opens a TLS connection to a service of the guest. Raises OSError, or DeskboxError for the API server."""
        context = self._tls
        return TlsSocket(await self._dialer.dial(self.pod, self._relay_tasks), context, service)

    async def connect(self) -> socket.socket:
        return (await unwrap_tls(await self.dial(), self._relay_tasks))[0]

    async def stream_for_egress(self) -> Relay:
        async with self._dialer.background_slots:
            return await unwrap_tls(await self.dial(), self._relay_tasks)

    async def wait_until_ready(self) -> None:
        """Polls until the guest responds, as no event says when it starts to listen."""
        delays, deadline = backoff(0.02, 1), asyncio.get_running_loop().time() + _READY_TIMEOUT
        while True:
            try:
                await self._request(POD_USAGE())
                self._disconnect()
                return
            except (OSError, LinkLostError, DeskboxError) as error:
                if failure := status.failure(self.pod, self._pods.manifests.kit_image):
                    raise failure from None
                if isinstance(error, ApiError) and error.http_status == 403:
                    raise
                if asyncio.get_running_loop().time() > deadline:
                    raise self._unreachable(error) from None
            await asyncio.sleep(next(delays))

    async def request(self, request: Request, model: type[_Model]) -> _Model:
        try:
            return model.model_validate(await self._request(request))
        except (OSError, LinkLostError) as error:
            raise self._unreachable(error) from None
        except (GuestError, ValueError) as error:
            detail = sanitize(str(error)) if isinstance(error, GuestError) else "an answer of the wrong shape"
            raise DeskboxError("guest_failed", f"The box could not do it: {detail}. Try again.") from None

    async def terminate(self) -> bool:
        """Terminates the pod and returns whether it has stopped. A silent node is waited for only briefly."""
        pod = self.pod
        # Whoever drains a node gives its programs time to save their work.
        is_evicted = status.is_being_deleted(pod) and not pod.is_deleted_by_us
        if not is_evicted:
            await self._pods.delete(pod.name)

        async def ask_guest_to_exit() -> None:
            """Asks the guest to exit. PID 1 ignores SIGTERM, so the kubelet would wait out the grace period."""
            with contextlib.suppress(OSError, LinkLostError, GuestError, DeskboxError):
                await self._request(POD_END(grace=GRACE_SECONDS / 2 if is_evicted else 0))
            await asyncio.sleep(_END_TIMEOUT)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_END_TIMEOUT):
                await run_until_first_done(pod.until(status.has_terminated), ask_guest_to_exit())
        if not status.has_terminated(pod):  # it may be the watch that is silent
            latest = await self._pods.api.get(f"pods/{pod.name}")
            pod.update(latest, is_gone=latest is None)
        pod.is_deleted_by_us = True
        await self.release()
        return status.has_terminated(pod)

    async def release(self) -> None:
        self._disconnect()
        await self._relay_tasks.close()

    async def _request(self, request: Request) -> Fields:
        if self._idle_timer:
            self._idle_timer.cancel()
        self._open_requests += 1
        try:
            async with self._connect_lock:
                if self._link is None or self._link.closed:
                    self._link = await Link.over(await self.dial(POD_SERVER_NAME), lambda _: None)
            return await self._link.ask(request, _TIMEOUT)
        finally:
            self._open_requests -= 1
            if not self._open_requests:
                self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._disconnect)

    def _disconnect(self) -> None:
        if self._link:
            self._link.close()
            self._link = None

    def _unreachable(self, error: Exception) -> DeskboxError:
        detail = sanitize(str(error)).rstrip(".") or "no answer"
        advice = "Try again"
        if self._dialer.is_direct:
            advice = "If no route or NetworkPolicy lets the server reach pods, set DESKBOX_KUBE_CONNECTION=api"
        message = f"Cannot reach the guest in pod {self.pod.name}: {detail}. {advice}."
        return DeskboxError("runtime_unavailable", message)
