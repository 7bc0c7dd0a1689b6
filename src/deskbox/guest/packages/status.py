"""Reading dpkg's list of packages."""

import os
import re

from ..shared.locations import DPKG

_FIELD = re.compile(r"^([\w-]+):[ \t]*(.*(?:\n[ \t].*)*)", re.MULTILINE)


class Package:
    def __init__(self, text: str) -> None:
        self.text = text
        self.fields: dict[str, str] = dict(_FIELD.findall(text))
        self.name, self.architecture = self.fields.get("Package", ""), self.fields.get("Architecture", "")

    @property
    def is_installed(self) -> bool:
        return self.fields.get("Status", "").endswith(" installed")

    def info_file(self, kind: str) -> str:
        """Returns the path of one of the package's control files, such as `list` or `postinst`."""
        suffix = f":{self.architecture}" if self.fields.get("Multi-Arch") == "same" else ""
        return f"{DPKG}/info/{self.name}{suffix}.{kind}"

    def paths(self) -> list[str]:
        return read(self.info_file("list")).splitlines()

    def related(self, *fields: str) -> list[str]:
        """Returns the names in fields such as Depends, alternatives included."""
        return re.findall(r"(?:^|[,|])\s*([a-z0-9][\w.+-]*)", ",".join(self.fields.get(name, "") for name in fields))


def packages(file: str = "status") -> list[Package]:
    return [Package(text) for text in read(f"{DPKG}/{file}").strip("\n").split("\n\n") if text]


def read(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
