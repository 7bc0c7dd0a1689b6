"""A stand-in for WhatsApp's servers and the owner's phone, behind the real worker and real neonize events.

with whatsapp_server(folder) as server:
    ok(server.owner.post("/v1/whatsapp/pairing"))  # shows a QR code
    server.phone.show_qr()  # the next one
    server.phone.scan()
"""

import contextlib
import itertools
import shutil
import tempfile
import threading
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

from google.protobuf.json_format import ParseDict
from neonize.events import EVENT_TO_INT
from neonize.proto import Neonize_pb2 as proto
from neonize.proto.waE2E.WAWebProtobufsE2E_pb2 import Message

from .beds import DEADLINE, eventually
from .server import Server, ok

ME = "447700900000@s.whatsapp.net"
CODE = "ABCD-2345"


def jid(text):
    user, _, server = text.partition("@")
    user, _, device = user.partition(":")
    return {"User": user, "Server": server, "Device": int(device or 0)}


def build(kind, fields):
    """Builds a protobuf message, with Go's zero values in the required fields."""

    def fill(message):
        for field in message.DESCRIPTOR.fields:
            if field.is_required and not message.HasField(field.name):
                if field.message_type:
                    getattr(message, field.name).SetInParent()
                else:
                    setattr(message, field.name, field.default_value)
        for field, value in message.ListFields():
            for part in (value if field.is_repeated else [value]) if field.message_type else ():
                fill(part)
        return message

    return fill(ParseDict(fields, kind())).SerializeToString()


def synced(message_id, text, at, **key):
    return {"message": {"key": {"ID": message_id, **key}, "message": {"conversation": text}, "messageTimestamp": at}}


def edit(message_id, text, at):
    change = {"type": "MESSAGE_EDIT", "key": {"ID": message_id}, "editedMessage": {"conversation": text}}
    return {"editedMessage": {"message": {"protocolMessage": change | {"timestampMS": at}}}}


def deletion(message_id, **key):
    return {"protocolMessage": {"type": "REVOKE", "key": {"ID": message_id, **key}}}


class Phone:
    def __init__(self):
        self._folder = Path(tempfile.mkdtemp(prefix="phone-", dir="/tmp"))
        shutil.copy(Path(__file__).with_name("whatsapp_library.py"), self._folder / "sitecustomize.py")
        self.env = {"PYTHONPATH": str(self._folder)}
        self.contacts, self.groups, self.lids, self.accounts = {}, {}, {}, {}
        """Saved names by JID, names by JID, JIDs by LID, and a number's JID (None for no account) where it is odd."""
        self.sent, self.uploads, self.calls, self.pids = [], [], [], []
        self.refusal = None
        """What a new connection gets: an event's class, or the text of an error."""
        self.on_send = None
        """Called before a send is acknowledged. It may return an error's text."""
        self._numbers, self._turn = itertools.count(1), threading.RLock()
        self._listener, self._is_closed = Listener(str(self._folder / "phone.sock")), False
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self._is_closed = True
        Client(self._listener.address).close()
        self._listener.close()
        shutil.rmtree(self._folder)

    def show_qr(self):
        self.qr = f"2@{next(self._numbers)},{'k' * 43}=,{'i' * 43}=,{'a' * 43}="
        self._send_event("qr", self.qr.encode())

    def scan(self):
        """Completes pairing, as scanning the QR code or typing the pairing code does."""
        with self._turn:
            self._send_event("paired", ME)
            self.emit(proto.PairStatus, ID=jid(ME.replace("@", ":7@")), Status="SUCCESS")
            self.emit(proto.Connected, status=True)

    def emit(self, kind, **fields):
        """Sends an event, and returns once the worker has handled it or exited."""
        self._send_event(EVENT_TO_INT[kind], build(kind, fields))

    def deliver(self, chat, content, *, sender=None, message_id=None, name="", at=None, edit="", **source):
        """Delivers a message and returns its id. `content` is text, or a message's fields."""
        message_id, sender = message_id or f"M{next(self._numbers)}", sender or chat
        source = {"Chat": chat, "Sender": sender, **source}
        source = {key: jid(value) for key, value in source.items()} | {"IsFromMe": sender == ME}
        info = {"ID": message_id, "Pushname": name, "Timestamp": int(at or time.time()) * 1000, "Edit": edit}
        content = {"conversation": content} if isinstance(content, str) else content
        self.emit(proto.Message, Info=info | {"MessageSource": source}, Message=content)
        return message_id

    def _send_event(self, kind, data):
        with self._turn, contextlib.suppress(EOFError, ConnectionError):
            self._worker.send((kind, data))
            assert self._worker.poll(DEADLINE)
            self._worker.recv()

    def _accept(self):
        with contextlib.suppress(OSError):
            while (connection := self._listener.accept()) and not self._is_closed:
                threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with contextlib.suppress(EOFError, ConnectionError):
            name, *args = connection.recv()
            self.calls.append(name)
            if name == "connect":
                return self._connect(connection, *args)
            with connection:
                return connection.send(self._answer(name, *args))

    def _connect(self, connection, pid, pairing):
        with self._turn:
            self._worker = connection
            self.pids.append(pid)
            if isinstance(self.refusal, str):
                self._send_event("fail", self.refusal.encode())
            elif self.refusal:
                self.emit(self.refusal)
            elif pairing:
                self.emit(proto.Connected, status=True)
            else:
                self.show_qr()

    def _answer(self, name, *args):
        match name:
            case "GetMe":
                return build(proto.Device, {"JID": jid(ME)})
            case "GetAllContacts":
                saved = [{"JID": jid(key), "Info": {"FullName": name}} for key, name in self.contacts.items()]
                return build(proto.ContactsGetAllContactsReturnFunction, {"Contact": saved})
            case "GetJoinedGroups":
                groups = [{"JID": jid(key), "GroupName": {"Name": name}} for key, name in self.groups.items()]
                return build(proto.GetJoinedGroupsReturnFunction, {"Group": groups})
            case "GetPNFromLID":
                found = self.lids.get(f"{proto.JID.FromString(args[0]).User}@lid")
                return build(proto.GetJIDFromStoreReturnFunction, {"Jid": jid(found or "")})
            case "IsOnWhatsApp":
                number = args[0].decode()
                found = self.accounts.get(number, f"{number[1:]}@s.whatsapp.net")
                answer = {"Query": number, "JID": jid(found or ""), "IsIn": bool(found)}
                return build(proto.IsOnWhatsAppReturnFunction, {"IsOnWhatsAppResponse": [answer]})
            case "PairPhone":
                self.paired_by_code = proto.PairPhoneParams.FromString(args[0]).phone
                return build(proto.PairPhoneReturnFunction, {"Code": CODE})
            case "Upload":
                self.uploads.append(args[0])
                return build(proto.UploadReturnFunction, {"UploadResponse": {"DirectPath": "/picture"}})
            case "SendMessage":
                return build(
                    proto.SendMessageReturnFunction, self._accept_message(proto.JID.FromString(args[0]), args[1])
                )
            case "Logout":
                return b""
        raise AssertionError(f"The stand-in has no {name}.")

    def _accept_message(self, to, message):
        if error := self.on_send and self.on_send():
            return {"Error": error}
        self.sent.append((f"{to.User}@{to.Server}", Message.FromString(message)))
        return {"SendResponse": {"ID": f"S{len(self.sent)}", "Timestamp": int(time.time())}}


@contextlib.contextmanager
def whatsapp_server(folder, *flags, env=None, **options):
    """A started server, not yet paired, with a `phone`."""
    with contextlib.closing(Phone()) as phone:
        server = Server(folder, *flags, env=phone.env | (env or {}), **options)
        server.phone = phone
        with contextlib.closing(server):
            yield server.start()
    assert "Traceback" not in server.log, server.log


def pairing_when(server, **wanted):
    def look():
        pairing = ok(server.owner.get("/v1/whatsapp/pairing"))
        return wanted.items() <= pairing.items() and pairing

    return eventually(look)


def pair(server, **body):
    assert ok(server.owner.post("/v1/whatsapp/pairing", json=body))["state"] == "pairing"
    server.phone.scan()
    return pairing_when(server, state="connected")
