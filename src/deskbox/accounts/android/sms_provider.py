"""The device's store of SMS, through `content query`.

That prints `Row: 0 a=1, b=text` and escapes nothing, so a message can imitate further rows. Numbers are therefore
asked for by themselves, and text one column at a time, for rows that are already known.
"""

import asyncio
import dataclasses
import re
from collections.abc import Sequence
from urllib.parse import quote

from ...abilities.shell.output import decode
from ...base.errors import DeskboxError
from .device import Device

RECEIVED, SENT, DRAFT, FAILED = 1, 2, 3, 5

_SMS = "content://sms"
_NONE = "No result found.\n"
_MAX_OUTPUT_SIZE = 16 << 20
_ROW = re.compile(r"Row: \d+ _id=(\d{1,18}), date=(-?\d{1,18}|NULL), type=(\d{1,9}), read=(\d+|NULL)")


@dataclasses.dataclass(frozen=True)
class Row:
    id: int
    milliseconds: int
    type: int
    is_read: bool


def literal(text: str) -> str:
    """Returns text as an SQL expression in hex, which prevents injection: `content query` binds no arguments."""
    return f"CAST(X'{text.encode().hex()}' AS TEXT)"


async def rows(device: Device, where: str, limit: int, newest_by: str = "date") -> list[Row]:
    """Returns the matching rows, newest first."""
    output = await _query(device, "_id:date:type:read", where, f"{newest_by} DESC, _id DESC LIMIT {limit}")
    found = [_ROW.fullmatch(line) for line in output.splitlines()]
    if not all(found):
        raise _unreadable("its rows have an unknown form")
    return [Row(int(m[1]), int(m[2].replace("NULL", "0")), int(m[3]), m[4] != "0") for m in found if m]


async def texts(device: Device, column: str, wanted: Sequence[Row]) -> dict[int, str]:
    """Returns one text column by row id. A row that was deleted meanwhile is left out."""
    if not wanted:
        return {}
    wanted = sorted(wanted, key=lambda row: row.id)
    where = f"_id IN ({','.join(str(row.id) for row in wanted)})"
    output = "\n" + await _query(device, f"_id:{column}", where, "_id ASC")
    heads = [f"\nRow: {index} _id={row.id}, {column}=" for index, row in enumerate(wanted)]
    if len(wanted) == 1:
        return {wanted[0].id: output[len(heads[0]) : -1]} if output.startswith(heads[0]) else {}
    # Each real head is there. If nothing else looks like one, then no text has imitated any.
    parts = re.split(rf"(\nRow: \d+ _id=\d+, {column}=)", output[:-1])
    if parts[1::2] == heads:
        return {row.id: text for row, text in zip(wanted, parts[2::2], strict=True)}
    half = len(wanted) // 2
    return await texts(device, column, wanted[:half]) | await texts(device, column, wanted[half:])


async def addresses_and_bodies(device: Device, wanted: Sequence[Row]) -> list[tuple[Row, str, str]]:
    addresses, bodies = await asyncio.gather(texts(device, "address", wanted), texts(device, "body", wanted))
    return [(row, addresses[row.id], bodies[row.id]) for row in wanted if row.id in addresses and row.id in bodies]


async def contact_names(device: Device, number: str) -> list[str]:
    """Returns the names under which the owner has saved a number."""
    uri = f"content://com.android.contacts/phone_lookup/{quote(number)}"
    result = await device.attempt("content", "query", "--uri", uri, "--projection", "display_name")
    return re.findall(r"^Row: \d+ display_name=(.+)$", decode(result.stdout.head), re.MULTILINE)


async def _query(device: Device, projection: str, where: str, order: str) -> str:
    argv = ("content", "query", "--uri", _SMS, "--projection", projection, "--where", where, "--sort", order)
    result = await device.attempt(*argv, limit=_MAX_OUTPUT_SIZE)
    output = decode(result.stdout.head)
    # A refusal exits with 0 too.
    if result.exit_code or not (output == _NONE or output.startswith("Row: 0 ")):
        raise _unreadable(result.error_text)
    return "" if output == _NONE else output


def _unreadable(reason: str) -> DeskboxError:
    return DeskboxError("android_failed", f"The device does not let adb read its SMS ({reason}). Look at its screen.")
