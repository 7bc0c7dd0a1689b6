"""The owner's secrets and the certificate authority for injecting them, stored in one private file."""

import asyncio
import re
import shlex
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from ..base.errors import DeskboxError
from ..base.home import Home
from ..base.state_file import DamagedFileError, StateFile
from ..egress.policy import is_name
from ..egress.secrets import HTTPS_PORT, Secret
from ..egress.sign_in import SignInRules
from ..guest.shared.requests import Credentials
from .records import BoxRecord
from .sign_in import StoredSignIn
from .spec import ACCOUNTS_BOX, DEFAULT_BOX, StrictModel
from .writer import Writer

EVERY_BOX = "*"
WRITE_KEY = "the secrets"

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


class StoredSecret(StrictModel):
    value: Value = Field(repr=False)
    placeholder: str
    hosts: Hosts
    env: Variables
    headers: HeaderNames = []
    username: Username = "x-access-token"
    boxes: list[str]
    """Box ids, `default` or `*`. Names are not used, because an agent can reuse a deleted box's name."""
    sign_in: StoredSignIn | None = None

    def is_bound_to(self, box: BoxRecord) -> bool:
        if box.is_replaced:
            return False
        is_covered = EVERY_BOX in self.boxes and box.made_by == "owner" and box.name != ACCOUNTS_BOX
        return is_covered or binding_of(box) in self.boxes or box.project_id in self.boxes

    def is_within(self, other: "StoredSecret") -> bool:
        """Returns whether this is the other secret, with at most its hosts and its boxes."""
        is_same = self.model_copy(update={"hosts": other.hosts, "boxes": other.boxes}) == other
        return is_same and {*self.hosts} <= {*other.hosts} and {*self.boxes} <= {*other.boxes}


def binding_of(box: BoxRecord) -> str:
    """Returns the entry in a secret's `boxes` that names this box."""
    return DEFAULT_BOX if box.name == DEFAULT_BOX else box.id


class _Contents(StrictModel):
    certificate: str = ""
    key: str = Field(default="", repr=False)
    secrets: dict[str, StoredSecret] = {}


class Vault:
    def __init__(self, path: Path) -> None:
        self._file = StateFile(path, _FORMAT)
        try:
            self._contents = self._file.load(_Contents.model_validate) or _Contents()
        except (OSError, DamagedFileError):
            message = f"Cannot read {path}. Restore it from a backup, or delete it and add the secrets again."
            raise DeskboxError("invalid_settings", message) from None
        self._ca_bundle = ""
        self._refresh_socket = str(Home(path.parent).refresh_socket)
        self.lock = asyncio.Lock()

    @property
    def all(self) -> dict[str, StoredSecret]:
        return self._contents.secrets

    @property
    def authority(self) -> str:
        return self._contents.certificate + self._contents.key

    def key_digest(self) -> str:
        from ..egress import ca

        return ca.key_digest(self._contents.certificate)

    def bound_to(self, box: BoxRecord) -> dict[str, StoredSecret]:
        return {name: secret for name, secret in self.all.items() if secret.is_bound_to(box)}

    def for_worker(self, box: BoxRecord) -> tuple[Secret, ...]:
        def rules(sign_in: StoredSignIn) -> SignInRules:
            return SignInRules(
                urls=sign_in.urls, token_url=sign_in.token_url, socket=self._refresh_socket, box_id=box.id
            )

        return tuple(
            Secret(
                value=secret.value,
                placeholder=secret.placeholder,
                hosts=secret.hosts,
                headers=secret.headers,
                sign_in=rules(secret.sign_in) if secret.sign_in else None,
            )
            for secret in self.bound_to(box).values()
        )

    def for_guest(self, box: BoxRecord) -> Credentials:
        bound = self.bound_to(box).values()
        if not bound:
            return {}
        if not self._ca_bundle:
            import certifi

            # An image may have no CA bundle, and this one replaces those that are built into programs.
            self._ca_bundle = self._contents.certificate + certifi.contents()
        for_git = (each for each in bound if not each.sign_in)
        git = [[f"credential.https://{host}.helper", _git_helper(each)] for each in for_git for host in each.hosts]
        env = {name: each.placeholder for each in bound for name in each.env}
        return {"env": env, "git": git, "certificates": self._ca_bundle}

    async def replace(self, secrets: dict[str, StoredSecret], writer: Writer) -> None:
        """Replaces the secrets. If that only takes something away, it is in force even if it cannot be saved yet."""
        if all(name in self.all and secret.is_within(self.all[name]) for name, secret in secrets.items()):
            self.enforce(secrets, writer)
            return
        try:
            self._contents = await writer.write(lambda: self._write(secrets))
        except OSError as error:
            message = f"Cannot write {self._file.path}: {error.strerror}. Check its disk."
            raise DeskboxError("file_error", message) from None

    def enforce(self, secrets: dict[str, StoredSecret], writer: Writer) -> None:
        """Replaces the secrets at once, and saves them as soon as the disk allows."""
        self._contents = self._contents.model_copy(update={"secrets": secrets})
        writer.queue(WRITE_KEY, lambda: self._write(secrets))

    def _write(self, secrets: dict[str, StoredSecret]) -> _Contents:
        from ..egress import ca

        certificate, key = (self._contents.certificate, self._contents.key) if self._contents.key else ca.create()
        contents = _Contents(certificate=certificate, key=key, secrets=secrets)
        self._file.write(contents.model_dump(exclude_none=True), compact=True)
        return contents


def _git_helper(secret: StoredSecret) -> str:
    """Returns a git credential helper. Git appends the action, and ignores the output for any but `get`."""
    return "!" + shlex.join(["printf", r"username=%s\npassword=%s\n%.0s", secret.username, secret.placeholder])
