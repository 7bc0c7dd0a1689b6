"""The host image's accounts: the machine's system accounts, which its packages rely on, and none of its people."""

from pathlib import Path

from ...guest.shared import accounts
from ...guest.shared.accounts import Rows

_ALWAYS_PASSWD = b"root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin"
_ALWAYS_GROUPS = b"root:x:0:\ntty:x:5:\nmail:x:8:\nusers:x:100:\nnogroup:x:65534:"
_SWITCH_USER = "auth sufficient pam_rootok.so\nauth required pam_deny.so\n" + "".join(
    f"{kind} required pam_permit.so\n" for kind in ("account", "session")
)
# The machine's own may name a directory service, or modules that need what a box lacks.
_PAM = {
    **dict.fromkeys(("su", "su-l", "runuser", "runuser-l"), _SWITCH_USER),
    **{f"common-{kind}": f"{kind} required pam_unix.so\n" for kind in ("auth", "account", "password")},
    **dict.fromkeys(("common-session", "common-session-noninteractive"), "session required pam_permit.so\n"),
}


def tables() -> tuple[Rows, Rows]:
    """Returns the rows of /etc/passwd and of /etc/group."""
    passwd, groups = _system_rows("passwd", 7, _ALWAYS_PASSWD), _system_rows("group", 4, _ALWAYS_GROUPS)
    names = {row[0] for row in passwd}
    return passwd, [[*row[:3], ",".join(name for name in row[3].split(",") if name in names)] for row in groups]


def files(passwd: Rows, groups: Rows) -> dict[str, str]:
    tables = {
        "/etc/passwd": passwd,
        "/etc/group": groups,
        "/etc/shadow": [[row[0], "*", "", "0", "99999", "7", "", "", ""] for row in passwd],
        "/etc/gshadow": [[row[0], "*", "", row[3]] for row in groups],
    }
    texts = {path: "".join(":".join(row) + "\n" for row in rows) for path, rows in tables.items()}
    return texts | {f"/etc/pam.d/{name}": text for name, text in _PAM.items()}


def _system_rows(name: str, columns: int, always: bytes) -> Rows:
    root, *usual = accounts.parse(always, columns)
    machine = accounts.parse(Path("/etc", name).read_bytes(), columns)
    rows = [
        root,
        *(row for row in machine if 0 < int(row[2]) < accounts.FIRST_ID or int(row[2]) == accounts.OVERFLOW_ID),
    ]
    rows += [row for row in usual if not any(row[0] == other[0] or row[2] == other[2] for other in rows)]
    return [[row[0], "x", *row[2:columns]] for row in rows]
