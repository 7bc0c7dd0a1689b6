"""Sending an SMS as a person would: in the device's own SMS app, looking before and after the press on Send."""

import asyncio
import contextlib
import re
from pathlib import Path

import phonenumbers

from ...abilities.shell.output import decode
from ...base.errors import DeskboxError
from ...base.settings import Settings
from ..channel import NOT_SENT
from ..recipients import plain, shown_number
from ..web import selectors
from . import sms_provider, storage
from .screen import Screen, locked, start_activity
from .ui_tree import Node

_SELECTORS_FILE = Path(__file__).with_name("selectors.toml")
# Android tells adb of no change, so it has to be asked again.
_POLL_INTERVAL = 0.2
_OUTGOING = f"type NOT IN ({sms_provider.RECEIVED}, {sms_provider.DRAFT})"
_MAX_NEW_ROWS = 50
_TITLE_SHARE = 1 / 4
_DEFAULT_APP = "cmd role get-role-holders android.app.role.SMS; settings get secure sms_default_application"


class SmsSender:
    """Sends one SMS, to a number in E.164 form or to a short code."""

    def __init__(self, screen: Screen, settings: Settings, number: str, text: str) -> None:
        self._screen = screen
        self._device = screen.device
        self._number = number
        self._text = text
        self._table = selectors.load(settings, "android", _SELECTORS_FILE)
        try:
            self._patterns = {name: re.compile(pattern) for name, pattern in self._table.markers.items()}
        except re.error as error:
            message = f"{selectors.override_file(settings, 'android')}: {error.pattern!r}: {error}. Fix that line."
            raise DeskboxError("invalid_settings", message) from None
        self._region = settings.phone_region
        if not self._region and number.startswith("+"):  # a phone shows its own country's numbers without the code
            self._region = phonenumbers.region_code_for_country_code(phonenumbers.parse(number).country_code or 0)

    async def send(self) -> str:
        """Sends the message and returns the id of its row. An error's code depends on whether Send had been pressed."""
        is_pressed = False
        try:
            async with locked(self._screen.locks.touching):
                last_id = await self._last_id()
                x, y = await self._compose()
                is_pressed = True
                await self._device.run("input", "tap", str(x), str(y))
                row = await self._outcome(last_id)
        except DeskboxError as error:
            if is_pressed:
                raise DeskboxError("outcome_unknown", f"Deskbox pressed Send. {error}") from None
            raise DeskboxError(error.code if error.code in NOT_SENT else "send_failed", f"Not sent: {error}") from None
        if row.type == sms_provider.FAILED:
            raise DeskboxError("send_failed", "The device could not send it. Check its signal, SIM and credit.")
        return str(row.id)

    async def _last_id(self) -> int | DeskboxError:
        """Returns the newest outgoing row's id, or an error to raise later: a device that hides its SMS can send."""
        try:
            return max((row.id for row in await sms_provider.rows(self._device, _OUTGOING, 1, "_id")), default=0)
        except DeskboxError as error:
            return error

    async def _compose(self) -> tuple[int, int]:
        """Opens the composer, and returns where Send is once two polls agree: the keyboard moves it as it slides in."""
        names, default_app = await asyncio.gather(
            sms_provider.contact_names(self._device, self._number), self._device.shell(_DEFAULT_APP)
        )
        # Other messengers offer to open smsto: too.
        app = next(filter(storage.is_package, decode(default_app.stdout.head).splitlines()), None)
        await self._device.run("input", "keyevent", "KEYCODE_WAKEUP")
        intent = ("-a", "android.intent.action.SENDTO", "-d", self._table.url + self._number)
        await start_activity(self._device, *intent, "--es", "sms_body", self._text, *(("-p", app) if app else ()))
        clock, before = asyncio.get_running_loop().time, None
        deadline = clock() + self._table.seconds["composer"]
        while True:
            is_late = clock() > deadline
            try:
                point = self._send_control(await self._screen.nodes(), app, names)
            except DeskboxError as error:
                if is_late or error.code == "account_unavailable":
                    raise
                point = None
            if point and point == before:
                return point
            if is_late and before:
                raise _not_ready("Send kept moving")
            before = point
            await asyncio.sleep(_POLL_INTERVAL)

    def _send_control(self, nodes: list[Node], app: str | None, names: list[str]) -> tuple[int, int]:
        if any(self._patterns["lock_screen_id"].search(node.id) for node in nodes):
            raise DeskboxError("account_unavailable", "The device is locked. Ask its owner to unlock it.")
        nodes = [node for node in nodes if app in (None, node.package)]
        fields = [node for node in nodes if "editable" in node.states and node.text == self._text]
        if len(fields) != 1:
            raise _not_ready("the SMS app did not show exactly this text. It may hold an older draft")
        # Strangers write what is in the list of messages, so nothing there counts.
        frame = [node for node in nodes if not node.in_list and node.package == fields[0].package]
        edge = max(node.bounds[3] for node in nodes) * _TITLE_SHARE
        titles = [node.text for node in frame if node.centre[1] < edge and "editable" not in node.states]
        if not any(self._is_recipient(title) or plain(title) in map(plain, names) for title in filter(plain, titles)):
            raise _not_ready(f"the SMS app did not show {self._number} as the only recipient")
        controls = [node for node in frame if self._is_send(node)]
        # A button and the icon in it are one control.
        if not controls or not all(
            node.contains(controls[-1].centre) and "disabled" not in node.states for node in controls
        ):
            raise _not_ready(
                "the SMS app did not show one Send control. Its markers can be changed: docs/guides/accounts/android.md"
            )
        return controls[-1].centre

    def _is_send(self, node: Node) -> bool:
        by_id, by_description = self._patterns["send_id"], self._patterns["send_description"]
        return bool(by_id.search(node.id) or by_description.search(node.description))

    def _is_recipient(self, shown: str) -> bool:
        if self._number.startswith("+"):
            return shown_number(shown, self._region) == self._number
        return plain(shown).replace(" ", "").replace("-", "") == self._number

    async def _outcome(self, last_id: int | DeskboxError) -> sms_provider.Row:
        if isinstance(last_id, DeskboxError):
            raise last_id
        problem, where = "recorded no such SMS", f"{_OUTGOING} AND _id > {last_id}"
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._table.seconds["sent"]):
                while True:
                    new = await sms_provider.rows(self._device, where, _MAX_NEW_ROWS, "_id")
                    for row, address, body in await sms_provider.addresses_and_bodies(self._device, new):
                        if self._is_recipient(address) and body.strip() == self._text.strip():  # apps trim it
                            if row.type in (sms_provider.SENT, sms_provider.FAILED):
                                return row
                            problem = "still has it waiting to go"
                    await asyncio.sleep(_POLL_INTERVAL)
        raise DeskboxError("timeout", f"The device {problem}.")


def _not_ready(reason: str) -> DeskboxError:
    return DeskboxError("send_failed", f"{reason}. Look at the device's screen.")
