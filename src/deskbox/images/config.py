"""The parts of an image's configuration that a box honours."""

import dataclasses
import posixpath
from typing import Any, Self

_DEFAULT_ENV = {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LC_CTYPE": "C.UTF-8"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ImageConfig:
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    user: str = ""
    workdir: str = ""

    @classmethod
    def parse(cls, config: Any) -> Self:
        """Reads the `config` object of an OCI image. Images are untrusted, so malformed values are left out."""
        config = config if isinstance(config, dict) else {}
        listed = config.get("Env")
        pairs = (_text(entry).partition("=") for entry in (listed if isinstance(listed, list) else ()))
        env = {name: value for name, equals, value in pairs if name and equals}
        workdir = "/" + posixpath.normpath(f"/{_text(config.get('WorkingDir'))}").lstrip("/")
        # An image whose own container must start as root, such as the toolbox, names its boxes' user in BOX_USER.
        user = _text(config.get("User")) or env.get("BOX_USER", "")
        return cls(env=env, user=user, workdir="" if workdir == "/" else workdir)

    def as_oci(self) -> dict[str, Any]:
        env = [f"{name}={value}" for name, value in self.env.items()]
        return {"Env": env, "User": self.user, "WorkingDir": self.workdir}

    @property
    def variables(self) -> dict[str, str]:
        """The image's environment variables, with a default PATH and locale."""
        has_locale = self.env.keys() & {"LANG", "LC_ALL"}
        return {name: value for name, value in _DEFAULT_ENV.items() if name == "PATH" or not has_locale} | self.env

    def workspace(self, requested: str | None) -> str:
        """Returns the workspace of a box of this image: the requested one, or else the image's WORKDIR."""
        return requested or self.workdir or "/workspace"


def _text(value: object) -> str:
    return value.encode(errors="replace").decode() if isinstance(value, str) and "\0" not in value else ""
