"""Choosing the Android device, and explaining why one cannot be used."""

import asyncio
import re

from ...auth.principal import Principal
from ...base.errors import DeskboxError
from ...base.settings import Settings
from ..models import Model
from .adb import Adb
from .device import Device

READY = "device"

_ADDRESS = re.compile(r"(\w[\w.-]{0,252}|\[[0-9a-f:.]{2,45}\])(?::(\d{1,5}))?", re.ASCII | re.IGNORECASE)
# adb reads these as other kinds of socket.
_NOT_HOSTS = ("vsock", "tcp", "emu", "local", "localabstract", "localfilesystem", "localreserved", "acceptfd")
_LISTED = re.compile(r"(\S+)\s+(no permissions|\S+)(?:.*?\bmodel:(\S+))?")
_ADVICE = {
    "unauthorized": "Unlock it and accept the question about USB debugging.",
    "authorizing": "Unlock it and accept the question about USB debugging.",
    "offline": "Wait for it to finish starting, or plug it in again.",
    "no permissions": "Give the server's user access to it: install adb's udev rules, and join the group plugdev.",
}


class AndroidDevice(Model):
    serial: str
    state: str
    """`device` when it can be used. Otherwise adb's word, such as `unauthorized` or `offline`."""
    model: str
    current: bool
    """Whether calls go to this one."""


class Devices:
    def __init__(self, settings: Settings, adb: Adb) -> None:
        self._settings = settings
        self._adb = adb
        self._choice: tuple[str | None, str] | None = None
        """The address and serial that the owner chose, in place of the settings'."""
        self._connecting = asyncio.Lock()

    async def listed(self) -> list[AndroidDevice]:
        """Returns the attached devices, without connecting to any."""
        heading, *lines = (await self._adb.output_of("devices", "-l")).splitlines() or [""]
        if not heading.startswith("List of devices"):
            raise DeskboxError("account_unavailable", f"adb could not list the devices: {heading[:200]}. Try again.")
        found, wanted = [match for line in lines if (match := _LISTED.match(line))], self._wanted()[1]
        return [
            AndroidDevice(
                serial=each[1],
                state=each[2],
                model=(each[3] or "").replace("_", " "),
                current=each[1] == wanted if wanted else len(found) == 1,
            )
            for each in found
        ]

    async def discover(self) -> list[AndroidDevice]:
        """Connects to the configured address and lists the devices. A failure to connect does not hide the others."""
        try:
            return await self._reach(self._wanted()[0])
        except DeskboxError:
            return await self.listed()

    async def current(self) -> Device:
        return Device(self._adb, self.usable(await self._reach(self._wanted()[0])).serial)

    def usable(self, attached: list[AndroidDevice]) -> AndroidDevice:
        chosen = next((each for each in attached if each.current), None)
        if chosen and chosen.state == READY:
            return chosen
        if chosen:
            problem = f"{chosen.serial} is {chosen.state}. {_ADVICE.get(chosen.state, 'Start it into Android.')}"
        elif wanted := self._wanted()[1]:
            problem = f"{wanted} is not attached. Plug it in, or ask the owner to choose from: {_names(attached)}."
        elif attached:
            problem = f"Several devices are attached: {_names(attached)}. The owner chooses one, with ADB_SERIAL."
        else:
            problem = "No Android device is attached. Plug in a phone that has USB debugging on, or set ADB_HOST."
        raise DeskboxError("account_unavailable", problem)

    async def choose(self, principal: Principal, address: str | None, serial: str | None) -> list[AndroidDevice]:
        """Selects a device until the server exits. With neither an address nor a serial, the settings apply again."""
        principal.require_owner("connect or choose an Android device")
        address = self._with_port(address) if address else None
        if not (serial := serial or address):
            self._choice = None
            return await self._reach(self._wanted()[0])
        attached = await self._reach(address)
        if serial not in (each.serial for each in attached):
            raise DeskboxError("not_found", f"There is no device {serial[:100]!r}. There are: {_names(attached)}.")
        self._choice = address or (serial if ":" in serial and _ADDRESS.fullmatch(serial) else None), serial
        return await self.listed()

    def _wanted(self) -> tuple[str | None, str | None]:
        if self._choice:
            return self._choice
        host, serial = self._settings.adb_host, self._settings.adb_serial
        address = self._with_port(host) if host else None
        # An emulator that is down must not stand in the way of the phone that ADB_SERIAL names.
        return address if serial in (None, address) else None, serial or address

    def _with_port(self, address: str) -> str:
        match = _ADDRESS.fullmatch(address.strip())
        if not match or match[1] in _NOT_HOSTS or not 0 < (port := int(match[2] or self._settings.adb_port)) < 65536:
            message = f"{address[:100]!r} is not a device's address. Write HOST or HOST:PORT, with IPv6 in brackets."
            raise DeskboxError("invalid_request", message)
        return f"{match[1]}:{port}"

    async def _reach(self, address: str | None) -> list[AndroidDevice]:
        attached = await self.listed()
        if address is None or _state(address, attached) not in (None, "offline"):
            return attached
        async with self._connecting:
            if (state := _state(address, await self.listed())) == "offline":
                await self._adb.output_of("disconnect", address)
            text = await self._adb.output_of("connect", address) if state in (None, "offline") else ""
            if _state(address, attached := await self.listed()) is None:
                message = f"Cannot reach {address} ({text[:200]}). Check that it is running and takes adb over TCP."
                raise DeskboxError("account_unavailable", message)
        return attached


def _state(serial: str, attached: list[AndroidDevice]) -> str | None:
    return next((each.state for each in attached if each.serial == serial), None)


def _names(attached: list[AndroidDevice]) -> str:
    return ", ".join(f"{each.serial} ({each.model or each.state})" for each in attached) or "none"
