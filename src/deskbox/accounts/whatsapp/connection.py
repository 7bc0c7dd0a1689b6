"""The connection to WhatsApp, in the worker. This is the only module that imports neonize."""

import base64
import contextlib
import io
import logging
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import segno
from neonize import NewClient, events, exc
from neonize.proto import Neonize_pb2
from neonize.proto.waCompanionReg.WAWebProtobufsCompanionReg_pb2 import DeviceProps
from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import Message
from neonize.utils.jid import build_jid

from ...base.errors import DeskboxError
from . import database, incoming, jids
from .recorder import Entry, Recorder
from .server_connection import ServerConnection

# whatsmeow shows six QR codes on one connection, and a code for typing lasts as long as they do.
_FIRST_QR_SECONDS, _NEXT_QR_SECONDS, _CODE_SECONDS = 60, 20, 160
# WhatsApp takes many look-ups for a sign of spam.
_LOOKUP_TTL = 600
# How whatsmeow's errors begin when the message never left, or was turned down. After any other, nobody knows.
_SURELY_NOT_SENT = (
    "server returned error",
    "failed to get device list",
    "failed to get group",
    "failed to get user info",
    "failed to get LID",
    "no LID found",
    "the store doesn't contain a device JID",
)
_OUTDATED = (
    "WhatsApp refuses this client as outdated, so the bridge needs updating. "
    "Upgrade Deskbox (`git pull` and `make install` in its clone), then run `deskbox whatsapp up`."
)
_UP_AGAIN = "Then run `deskbox whatsapp up`."

log = logging.getLogger("deskbox.whatsapp")


class Connection:
    def __init__(self, server: ServerConnection, recorder: Recorder, phone: str) -> None:
        self._server = server
        self._recorder = recorder
        self._phone = phone
        props = DeviceProps(os="Deskbox", platformType=DeviceProps.CHROME)
        self._raw_client = NewClient(database.PAIRING_FILE, props=props)
        self._state = "connecting"
        self._codes_shown = 0
        self._state_lock = threading.RLock()
        self._looked_up: dict[str, tuple[float, str]] = {}

    @property
    def _client(self) -> Any:
        """The neonize client, once it is connected. A call before that would crash the process."""
        if self._state != "connected":
            raise DeskboxError("account_unavailable", "WhatsApp is reconnecting. Try again in a moment.")
        return self._raw_client

    def run(self) -> NoReturn:
        handlers: dict[type, Callable[[Any], None]] = {
            events.PairStatusEv: self._paired,
            events.ConnectedEv: self._connected,
            events.DisconnectedEv: self._disconnected,
            events.ConnectFailureEv: self._on_connect_failure,
            events.LoggedOutEv: lambda _: self._server.report_and_exit(
                "signed_out", "The phone unlinked it.", retry=False
            ),
            events.ClientOutdatedEv: lambda _: self._stop(_OUTDATED),
            events.StreamReplacedEv: lambda _: self._stop(f"Another program took this pairing. End it. {_UP_AGAIN}"),
            events.TemporaryBanEv: lambda _: self._stop(f"WhatsApp banned this number for now. Wait. {_UP_AGAIN}"),
            events.MessageEv: self._message,
            events.HistorySyncEv: self._history,
            events.ReceiptEv: lambda event: self._record(incoming.record_receipt, event),
            events.GroupInfoEv: lambda event: self._record(incoming.record_group, event.JID, event.Name),
            events.JoinedGroupEv: lambda event: self._group(event.GroupInfo),
        }
        for kind, handler in handlers.items():
            self._raw_client.event(kind)(lambda _, event, handler=handler: handler(event))
        self._raw_client.qr(lambda _, code: self._show(code.decode()))
        try:
            self._raw_client.connect()
            reason = "the connection ended"
        except exc.NeonizeError as error:
            reason = str(error).rpartition(": ")[2]
            log.warning("%s", error)
        self._server.report_and_exit("failed", f"Cannot reach WhatsApp: {reason[:300]}.", retry=True)

    def look_up(self, number: str) -> str:
        """Returns the address of the number's account, which in some countries differs from it by a digit."""
        until, jid = self._looked_up.get(number, (0, ""))
        if time.monotonic() < until:
            return jid
        found = [answer.JID for answer in self._client.is_on_whatsapp(number) if answer.IsIn]
        if len(found) != 1:
            raise DeskboxError("chat_not_found", f"{number} is not on WhatsApp. Check its digits and country code.")
        given = incoming.jid_of(found[0]) or ""
        jid = given if given.endswith(jids.PHONE) else self._phone_jid_of(given) or jids.of_number(number)
        self._record(Recorder.link, given, jid)
        self._looked_up[number] = time.monotonic() + _LOOKUP_TTL, jid
        return jid

    def send(self, jid: str, text: str, image: str | None) -> str:
        """Sends a message and returns its id, once WhatsApp's server has acknowledged it."""
        # Given a string, neonize would turn any @digits in it into a mention.
        message = self._picture(image, text) if image else Message(conversation=text)
        try:
            answer = self._client.send_message(build_jid(*jid.split("@")), message)
        except exc.SendMessageError as error:
            if str(error).startswith(_SURELY_NOT_SENT):
                raise DeskboxError("send_failed", f"WhatsApp did not take it: {str(error)[:300]}.") from None
            raise DeskboxError("outcome_unknown", f"WhatsApp did not acknowledge it: {str(error)[:300]}.") from None
        # WhatsApp does not echo a device's own messages. A history that cannot be written does not undo a send.
        entry = Entry(jid, jids.ME, answer.ID, incoming.seconds(answer.Timestamp), incoming.text_of(message))
        try:
            with self._recorder.writing():
                self._recorder.add([entry])
                self._recorder.mark(jid, unread=False)
        except sqlite3.Error:
            log.exception("A message was sent, and could not be stored.")
        return entry.id

    def refresh(self) -> None:
        """Copies the address book from whatsmeow's own store, since neonize has no event for a change in it."""
        people = {
            jid: each.Info for each in self._client.contact.get_all_contacts() if (jid := incoming.jid_of(each.JID))
        }
        with self._writing():
            self._link({*self._recorder.unlinked(), *people})
            saved = {jid: incoming.text(info.FullName or info.FirstName) for jid, info in people.items()}
            self._recorder.save_names({jid: name for jid, name in saved.items() if name})
            for jid, info in people.items():
                self._recorder.push_name(jid, incoming.text(info.PushName or info.BusinessName))

    def log_out(self) -> None:
        self._client.logout()

    def _picture(self, image: str, caption: str) -> Any:
        client = self._client
        try:
            message = client.build_image_message(base64.b64decode(image))
        except Exception as error:  # Pillow's errors have no common class
            raise DeskboxError("send_failed", f"Cannot read or upload the picture: {str(error)[:300]}.") from None
        message.imageMessage.caption = caption
        return message

    def _enter(self, state: str, detail: str = "", **fields: object) -> None:
        with self._state_lock:
            self._state = state
            self._server.report(state, detail, **fields)

    def _stop(self, detail: str) -> NoReturn:
        self._server.report_and_exit("failed", detail, retry=False)

    def _show(self, raw: str) -> None:
        with self._state_lock:  # each code comes on a thread of its own, and may be overtaken by the pairing
            is_first = self._codes_shown == 0
            self._codes_shown += 1
            if not is_first and (self._phone or self._state != "pairing"):
                return None
            if self._phone:
                return self._show_code()
            picture = io.BytesIO()
            segno.make_qr(raw).save(picture, kind="png", scale=6)
            return self._enter(
                "pairing",
                "On the phone, open Linked devices, choose Link a device, and scan the code.",
                qr=base64.b64encode(picture.getvalue()).decode(),
                qr_raw=raw,
                expires_at=time.time() + (_FIRST_QR_SECONDS if is_first else _NEXT_QR_SECONDS),
            )

    def _show_code(self) -> None:
        """Requests a pairing code. This follows the first QR code, which is the sign that the socket is open."""
        try:
            code = self._raw_client.PairPhone(self._phone.removeprefix("+"), show_push_notification=True)
        except exc.PairPhoneError as error:
            self._stop(f"WhatsApp gave no code for {self._phone}: {str(error)[:300]}. Check it, or pair by QR code.")
        detail = "On the phone, open Linked devices, link with a phone number, and type this."
        self._enter("pairing", detail, code=code, expires_at=time.time() + _CODE_SECONDS)

    def _paired(self, event: Any) -> None:
        if event.Status != event.SUCCESS:
            self._stop(f"Pairing failed: {event.Error[:300]}. Try again.")
        self._enter("connecting", "The phone is linked.", phone=f"+{event.ID.User}")

    def _connected(self, _: object) -> None:
        with self._state_lock:
            self._state = "connected"
            self._refresh_if_connected()
            self._enter("connected", phone=f"+{self._client.get_me().JID.User}")
        threading.Thread(target=self._name_groups, daemon=True).start()

    def _disconnected(self, _: object) -> None:
        if self._state == "pairing":  # the codes have run out, and whatsmeow does not ask for more
            self._server.report_and_exit("connecting", "Getting a new code.", retry=True)
        self._enter("connecting", "The connection dropped.")

    def _on_connect_failure(self, event: Any) -> None:
        if event.Reason in (Neonize_pb2.CLIENT_OUTDATED, Neonize_pb2.BAD_USER_AGENT):
            self._stop(_OUTDATED)
        reason = Neonize_pb2.ConnectFailureReason.Name(event.Reason).lower().replace("_", " ")
        self._server.report_and_exit("failed", f"WhatsApp refused the connection ({reason}).", retry=True)

    def _message(self, event: Any) -> None:
        source = event.Info.MessageSource
        with self._writing():
            self._link({jid for each in (source.Chat, source.Sender) if (jid := incoming.jid_of(each))})
            incoming.record_message(self._recorder, event)

    def _history(self, event: Any) -> None:
        self._record(incoming.record_history, event)
        self._refresh_if_connected()

    def _refresh_if_connected(self) -> None:
        with contextlib.suppress(DeskboxError, exc.ContactStoreError):
            self.refresh()

    def _name_groups(self) -> None:
        try:
            for group in self._client.get_joined_groups():
                self._group(group)
        except (DeskboxError, exc.GetJoinedGroupsError) as error:
            log.warning("Cannot list the groups: %s", error)

    def _group(self, group: Any) -> None:
        self._record(incoming.record_group, group.JID, group.GroupName)

    def _link(self, addresses: set[str]) -> None:
        for jid in addresses:
            if self._recorder.main_jid(jid) == jid:
                self._recorder.link(jid, self._phone_jid_of(jid))

    def _phone_jid_of(self, jid: str) -> str | None:
        if jid.endswith(jids.LID):
            with contextlib.suppress(DeskboxError, exc.GetJIDFromStoreError):
                return incoming.jid_of(self._client.get_pn_from_lid(build_jid(*jid.split("@"))))
        return None

    def _record(self, write: Callable[..., None], *what: object) -> None:
        with self._writing():
            write(self._recorder, *what)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Opens a transaction, and exits if it fails: WhatsApp keeps messages only for a device that is offline."""
        try:
            with self._recorder.writing():
                yield
        except sqlite3.Error as error:
            self._server.report_and_exit("failed", database.unusable(self._recorder.path, error).message, retry=True)
