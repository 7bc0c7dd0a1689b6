"""Keeping the worker running for as long as the owner wants it, and pairing."""

import asyncio
import contextlib
import logging
import subprocess
import time
from pathlib import Path
from typing import Any, Literal

import pydantic

from ...base.errors import DeskboxError
from ...base.home import Home, write_private
from ...base.tasks import Changes
from ...base.workers import RemoteError, RpcClient, WorkerLostError, module_command
from ..models import Model
from . import database

PAIR = "The owner can link a phone with `deskbox whatsapp pair`."

_CONNECT_TIMEOUT = 90
_PAIRING_TIMEOUT = 600
_LATE_CODE_SECONDS = 3
_MIN_BACKOFF, _MAX_BACKOFF = 0.5, 300
_STEADY_SECONDS = 60
_TIMEOUT = 20
_EXIT_TIMEOUT = 10
_MAX_REPLY_SIZE = 1 << 20
_MAX_LOG_SIZE = 16 << 20

log = logging.getLogger("deskbox")


class Pairing(Model):
    state: Literal["off", "connecting", "pairing", "connected", "signed_out", "failed"]
    detail: str = ""
    phone: str | None = None
    """The linked number."""
    qr: str | None = None
    """The QR code, as a PNG in base64."""
    qr_raw: str | None = None
    code: str | None = None
    """The code to type on the phone, if pairing was requested with a phone number."""
    expires_at: float | None = None
    """When the QR code or the code is replaced."""


class Record(Model):
    """The state that is stored across restarts of the server."""

    format: Literal[1] = 1
    is_up: bool = False
    phone: str | None = None
    is_in_use: bool = False
    """Whether a phone has been paired, and the owner has not unlinked it here."""


class Worker:
    def __init__(self) -> None:
        self.rpc = RpcClient(max_reply=_MAX_REPLY_SIZE)
        self._child: subprocess.Popen[bytes] | None = None

    async def start(self, directory: Path, log: Path, phone: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            if log.stat().st_size > _MAX_LOG_SIZE:
                log.replace(f"{log}.1")
        self._child = await self.rpc.start(module_command(f"{__package__}.worker", str(directory), phone), log)

    async def ask(self, op: str, args: dict[str, object], *, timeout: float, if_lost: str) -> Any:
        """Returns a request's result. `if_lost` is the error code for when the worker does not report the outcome."""
        if not self.rpc.is_connected:
            raise DeskboxError("account_unavailable", "WhatsApp's worker has just ended. Try again in a moment.")
        try:
            return (await self.rpc.call(op, args, timeout=timeout))[0]
        except RemoteError as error:
            raise DeskboxError(error.code or if_lost, error.detail) from None
        except WorkerLostError:
            raise DeskboxError(if_lost, "WhatsApp's worker ended before it answered.") from None
        except TimeoutError:
            raise DeskboxError(if_lost, f"WhatsApp did not answer within {timeout:g} s.") from None

    async def end(self) -> None:
        """Disconnects, and gives the worker time to finish writing its history."""
        self.rpc.close()
        if self._child:
            await asyncio.to_thread(_reap, self._child)


def _reap(child: subprocess.Popen[bytes]) -> None:
    try:
        child.wait(_EXIT_TIMEOUT)
    except subprocess.TimeoutExpired:
        child.kill()
        child.wait()


class Supervisor:
    def __init__(self, home: Home) -> None:
        self.directory = home.path / "whatsapp"
        self._log = home.logs / "whatsapp.log"
        self.record = Record()
        self.changes = Changes()
        self._file = self.directory / "state.json"
        self._pairing = Pairing(state="off")
        self._worker = Worker()
        self._lock = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self._pair_with = ""
        self._pair_until = 0.0

    @property
    def pairing(self) -> Pairing:
        return self._pairing.model_copy(update={"phone": self.record.phone})

    async def open(self) -> None:
        try:
            self.record = Record.model_validate_json(await asyncio.to_thread(self._file.read_bytes))
        except FileNotFoundError:
            pass
        except (OSError, pydantic.ValidationError):
            self.record = Record(is_in_use=True)
            return self._set_state("failed", f"Cannot read {self._file}. Run `deskbox whatsapp up` to write it again.")
        return self._start("") if self.record.is_up else self._set_idle()

    async def close(self) -> None:
        async with self._lock:
            await self._stop()
            self._set_state("off", "The server is shutting down. Try again when it is back.")

    async def up(self, phone: str = "", *, again: bool = False) -> Pairing:
        """Connects, and pairs if need be: by code if given a `phone`."""
        async with self._lock:
            if again:
                await self._unlink()
            self._save(is_up=True)
            is_under_way = self._pairing.state in ("connecting", "pairing", "connected")
            if again or not is_under_way or (phone != self._pair_with and not self.record.phone):
                await self._stop()
                self._start(phone)
            self._pair_until = time.monotonic() + _PAIRING_TIMEOUT
        return await self._settled()

    async def down(self) -> Pairing:
        async with self._lock:
            self._save(is_up=False)
            await self._stop()
            self._set_idle()
            return self.pairing

    async def log_out(self) -> Pairing:
        async with self._lock:
            is_still_listed = await self._unlink()
            self._save(is_up=False, is_in_use=False)
            advice = "WhatsApp could not be told, so remove Deskbox under Linked devices on the phone too."
            self._set_state("off", f"No phone is linked. {advice if is_still_listed else PAIR}")
            return self.pairing

    def unavailable(self) -> DeskboxError:
        state, detail = self._pairing.state, self._pairing.detail
        if state == "failed" or (self.record.phone and state == "off"):
            return DeskboxError("account_unavailable", detail)
        if self.record.phone:
            return DeskboxError("account_unavailable", "WhatsApp is still connecting. Try again in a moment.")
        return DeskboxError("signed_out", f"WhatsApp is not logged in. {PAIR}")

    async def ask(
        self, op: str, *, timeout: float = _TIMEOUT, if_lost: str = "account_unavailable", **args: object
    ) -> Any:
        if (await self._settled()).state != "connected":
            raise self.unavailable()
        return await self._worker.ask(op, args, timeout=timeout, if_lost=if_lost)

    async def _settled(self) -> Pairing:
        await self.changes.until(lambda: self._pairing.state != "connecting", _TIMEOUT)
        return self.pairing

    async def _unlink(self) -> bool:
        """Logs out and deletes the pairing. Returns whether the phone may still list this device."""
        is_listed = self.record.phone is not None
        if is_listed:
            with contextlib.suppress(DeskboxError):
                await self.ask("log_out")
                is_listed = False
        await self._stop()
        self._set_state("signed_out", PAIR)
        self._forget_pairing()
        return is_listed

    def _forget_pairing(self) -> None:
        for path in list(self.directory.glob(f"{database.PAIRING_FILE}*")):
            path.unlink(missing_ok=True)
        self._save(phone=None)

    def _start(self, phone: str) -> None:
        self._pair_with = phone
        self._pair_until = time.monotonic() + _PAIRING_TIMEOUT
        self._set_state("connecting")
        self._task = asyncio.create_task(self._supervise())

    async def _stop(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        await self._worker.end()

    def _set_idle(self) -> None:
        if self.record.phone:
            self._set_state("off", "WhatsApp is switched off. The owner can connect it with `deskbox whatsapp up`.")
        else:
            self._set_state("signed_out" if self.record.is_in_use else "off", f"No phone is linked. {PAIR}")

    async def _supervise(self) -> None:
        backoff = _MIN_BACKOFF
        while True:
            began = time.monotonic()
            try:
                if await self._run_worker():
                    return
            except (OSError, DeskboxError) as error:
                self._set_state("failed", f"Cannot run WhatsApp's worker: {error}")
            if time.monotonic() - began > _STEADY_SECONDS:
                backoff = _MIN_BACKOFF
            if self._pairing.state == "failed":
                self._set_state("failed", f"{self._pairing.detail} It is tried again in {backoff:g} s.")
                log.warning("WhatsApp: %s", self._pairing.detail)
            await asyncio.sleep(backoff)
            backoff = min(backoff * 2, _MAX_BACKOFF)
            self._set_state("connecting")

    async def _run_worker(self) -> bool:
        """Runs the worker once, and returns whether a retry would be useless."""
        worker = self._worker = Worker()
        try:
            await worker.start(self.directory, self._log, self._pair_with)
            last = await self._follow(worker)
            if last["state"] != "signed_out":
                self._set_state(last["state"], last["detail"])
        finally:
            await worker.end()
        if last["state"] == "signed_out":
            self._forget_pairing()
            self._save(is_up=False)
            self._set_state("signed_out", f"{last['detail']} {PAIR}")
        return bool(last.get("is_final"))

    async def _follow(self, worker: Worker) -> dict[str, Any]:
        """Returns the report that this run ends with."""
        while True:
            try:
                report = await asyncio.wait_for(worker.rpc.next_event(), self._time_allowed())
            except TimeoutError:
                if self._pairing.state == "pairing":
                    return {"state": "connecting", "detail": "Getting a new code."}
                return {"state": "failed", "detail": f"WhatsApp did not answer within {_CONNECT_TIMEOUT} s."}
            if report is None:
                return {"state": "failed", "detail": f"WhatsApp's worker crashed; see {self._log}."}
            if "is_final" in report:
                return report
            if report.get("phone"):
                self._save(phone=report["phone"], is_in_use=True)
            elif report["state"] == "pairing":
                self._save(phone=None)
                if time.monotonic() > self._pair_until:
                    return {"state": "signed_out", "detail": "No phone was linked in time.", "is_final": True}
            self._pairing = Pairing(**report)
            self.changes.notify()

    def _time_allowed(self) -> float | None:
        """Returns how long to wait for the next report. neonize reports nothing when the last code has expired."""
        if self._pairing.expires_at:
            return max(0, self._pairing.expires_at - time.time()) + _LATE_CODE_SECONDS
        return None if self._pairing.state == "connected" else _CONNECT_TIMEOUT

    def _set_state(self, state: Any, detail: str = "") -> None:
        self._pairing = Pairing(state=state, detail=detail)
        self.changes.notify()

    def _save(self, **changes: object) -> None:
        """Updates the state file. That happens seldom, so it writes on the event loop, which keeps writes in order."""
        record = self.record.model_copy(update=changes)
        if record == self.record:
            return
        try:
            self.directory.mkdir(mode=0o700, exist_ok=True)
            write_private(self._file, record.model_dump_json())
        except OSError as error:
            raise DeskboxError("file_error", f"Cannot write {self._file}: {error.strerror}. Check its disk.") from None
        self.record = record
