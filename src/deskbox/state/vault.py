"""The owner's secrets and the certificate authority for injecting them, stored in one private file."""

import asyncio
import json
import re
import shlex
from pathlib import Path
from typing import Annotated

import pydantic
from pydantic import AfterValidator, Field

from ..base.errors import DeskboxError
from ..base.home import write_private
from ..egress.policy import is_name
from ..egress.secrets import HTTPS_PORT, Secret
from ..guest.shared.requests import Credentials
from .records import BoxRecord
from .spec import ACCOUNTS_BOX, DEFAULT_BOX, Strict

EVERY_BOX = "*"

_FORMAT = 1


def _host(text: str) -> str:
    name, colon, port = text.lower().partition(":")
    domain = name.removeprefix("*.")
    is_port = not colon or (port.isascii() and port.isdecimal() and len(port) < 6 and 0 < int(port) < 65536)
    if not (is_name(domain) and is_port and (domain == name or "." in domain)):
        raise ValueError("write a name such as api.example.com or *.example.com, with :port unless that is 443")
    return name if int(port or HTTPS_PORT) == HTTPS_PORT else f"{name}:{int(port)}"


def _value(text: str) -> str:
    if not re.fullmatch(r"[!-~][ -~]{6,8190}[!-~]", text):
        raise ValueError("it must be 8 to 8192 printable ASCII characters, with no space at either end")
    return text


Value = Annotated[str, AfterValidator(_value)]
Hosts = Annotated[list[Annotated[str, AfterValidator(_host)]], Field(min_length=1, max_length=50)]
Variables = Annotated[list[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")]], Field(max_length=20)]
HeaderNames = Annotated[
    list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$"), AfterValidator(str.lower)]], Field(max_length=20)
]
Username = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.@+-]{1,128}$")]


class StoredSecret(Strict):
    value: Value = Field(repr=False)
    placeholder: str
    hosts: Hosts
    env: Variables
    headers: HeaderNames = []
    username: Username = "x-access-token"
    boxes: list[str]
    """Box ids, `default` or `*`. Names are not used, because an agent can reuse a deleted box's name."""

    def is_bound_to(self, box: BoxRecord) -> bool:
        if EVERY_BOX in self.boxes and box.made_by == "owner" and box.name != ACCOUNTS_BOX:
            return True
        return (DEFAULT_BOX if box.name == DEFAULT_BOX else box.id) in self.boxes


class _File(Strict):
    format: int = _FORMAT
    certificate: str = ""
    key: str = Field(default="", repr=False)
    secrets: dict[str, StoredSecret] = {}


class Vault:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = self._read()
        self._ca_bundle = ""
        self.lock = asyncio.Lock()

    @property
    def all(self) -> dict[str, StoredSecret]:
        return self._file.secrets

    @property
    def authority(self) -> str:
        return self._file.certificate + self._file.key

    def key_digest(self) -> str:
        from ..egress import ca

        return ca.key_digest(self._file.certificate)

    def bound_to(self, box: BoxRecord) -> dict[str, StoredSecret]:
        return {name: secret for name, secret in self.all.items() if secret.is_bound_to(box)}

    def for_worker(self, box: BoxRecord) -> tuple[Secret, ...]:
        return tuple(
            Secret(value=secret.value, placeholder=secret.placeholder, hosts=secret.hosts, headers=secret.headers)
            for secret in self.bound_to(box).values()
        )

    def for_guest(self, box: BoxRecord) -> Credentials:
        bound = self.bound_to(box).values()
        if not bound:
            return {}
        if not self._ca_bundle:
            import certifi

            # An image may have no CA bundle, and this one replaces those that are built into programs.
            self._ca_bundle = self._file.certificate + certifi.contents()
        return {
            "env": {name: secret.placeholder for secret in bound for name in secret.env},
            "git": [
                [f"credential.https://{host}.helper", _git_helper(secret)] for secret in bound for host in secret.hosts
            ],
            "certificates": self._ca_bundle,
        }

    async def replace(self, secrets: dict[str, StoredSecret]) -> None:
        try:
            self._file = await asyncio.to_thread(self._write, secrets)
        except OSError as error:
            raise DeskboxError("file_error", f"Cannot write {self._path}: {error.strerror}. Check its disk.") from None

    def _write(self, secrets: dict[str, StoredSecret]) -> _File:
        from ..egress import ca

        certificate, key = (self._file.certificate, self._file.key) if self._file.key else ca.create()
        file = _File(certificate=certificate, key=key, secrets=secrets)
        write_private(self._path, file.model_dump_json())
        return file

    def _read(self) -> _File:
        try:
            stored = json.loads(self._path.read_bytes())
            if stored["format"] > _FORMAT:
                message = f"{self._path} was written by a newer Deskbox (format {stored['format']}). Upgrade Deskbox."
                raise DeskboxError("invalid_settings", message)
            return _File.model_validate(stored)
        except (FileNotFoundError, NotADirectoryError):
            return _File()
        except (OSError, ValueError, KeyError, TypeError, pydantic.ValidationError):  # these errors may quote a secret
            message = f"Cannot read {self._path}. Restore it from a backup, or delete it and add the secrets again."
            raise DeskboxError("invalid_settings", message) from None


def _git_helper(secret: StoredSecret) -> str:
    """Returns a git credential helper. Git appends the action, and ignores the output for any but `get`."""
    return "!" + shlex.join(["printf", r"username=%s\npassword=%s\n%.0s", secret.username, secret.placeholder])
