"""Takes the place of neonize's Go library in the worker, as `sitecustomize`. All of neonize's Python still runs.

Each call goes to the test's `Phone`, and each event comes through the callback that the Go library would use.
"""

import os
import sys
import traceback
from multiprocessing.connection import Client
from pathlib import Path

PHONE = str(Path(__file__).with_name("phone.sock"))


class Library:
    is_open = is_connected = False

    def Neonize(self, pairing, uuid, _jid, _size, _new, _level, on_qr, _status, on_event, _log, wanted, *_):  # noqa: N802
        pairing, phone = Path(pairing.decode()), Client(PHONE)
        phone.send(("connect", os.getpid(), pairing.read_text() if pairing.exists() else None))
        while True:
            kind, data = phone.recv()
            if kind == "fail":
                return data
            if kind == "paired":
                pairing.write_text(data)
            elif kind == "qr":
                self.is_open = True
                on_qr(uuid, data)
            elif kind in bytes(wanted):
                self.is_connected = {3: True, 12: False}.get(kind, self.is_connected)
                on_event(uuid, data, len(data), kind)
            phone.send("done")

    def __getattr__(self, name):
        def call(_uuid, *args):
            if not (self.is_connected or (name == "PairPhone" and self.is_open)):
                os.abort()  # as the real one does
            with Client(PHONE) as phone:
                phone.send((name, *(each for each in args if isinstance(each, bytes))))
                return phone.recv()

        return call


if "deskbox.accounts.whatsapp.worker" in sys.orig_argv:
    try:
        import neonize.client

        neonize.client.gocode = Library()
    except BaseException:  # Python would carry on, with the real library
        traceback.print_exc()
        os._exit(1)
