"""The text that describes each timeline event, for every API."""

from collections.abc import Mapping
from typing import Any

# By kind and action. The first format whose facts are all present is used.
_FORMATS = {
    "command run": ("$ {command}",),
    "command exit": ("exit {exit_code}: {command}", "ended: {command}"),
    "command input": ("sent input to process {process}",),
    "command signal": ("sent {signal} to process {process}",),
    "command resize": ("resized the PTY of process {process}",),
    "command cancel": ("cancelled process {process}",),
    "code run": ("{context}> {code}",),
    "code end": ("{context} raised {exception}", "{context} finished"),
    "code create": ("opened the {language} context {context}",),
    "code interrupt": ("interrupted context {context}",),
    "code restart": ("restarted context {context}",),
    "code close": ("closed context {context}",),
    "file write": ("wrote {path} ({bytes} bytes)", "write {path}"),
    "file edit": ("edited {path}",),
    "file mkdir": ("made the folder {path}",),
    "file delete": ("deleted {path}",),
    "file move": ("moved {path} to {to}",),
    "file link": ("linked {path} to {to}",),
    "file attributes": ("changed the attributes of {path}",),
    "file unpack": ("unpacked an archive into {path}",),
    "terminal open": ("opened terminal {terminal}: {command}", "opened terminal {terminal}"),
    "terminal close": ("closed terminal {terminal}",),
    "terminal clear": ("cleared terminal {terminal}",),
    "terminal input": ("{terminal}> {input}", "typed in terminal {terminal}"),
    "browser navigate": ("went to {url}", "went to a page"),
    "browser evaluate": ("ran a script: {script}",),
    "browser input": ("used the mouse or keyboard",),
    "browser cdp": ("drove the browser by CDP",),
    "desktop input": ("used the mouse or keyboard",),
    "desktop clipboard": ("set the clipboard",),
    "desktop type": ("typed in {window}", "typed"),
    "ssh connect": ("connected by SSH",),
    "ssh forward": ("forwarded a connection to {to} by SSH",),
    "control ask": ("asked for a person: {message}",),
    "control withdraw": ("stopped asking for a person",),
    "control take": ("{person} took control",),
    "control release": ("{person} gave control back",),
    "box create": ("created from snapshot {snapshot}", "created from the image {image}"),
    "box start": ("started",),
    "box stop": ("stopped, as {reason}", "stopped"),
    "box pause": ("paused, as {reason}", "paused"),
    "box resume": ("resumed",),
    "box renew": ("set its lifetime to {lifetime_seconds} s",),
    "box share": ("shared it with agent tokens",),
    "box unshare": ("stopped sharing it",),
    "box mount": ("mounted {source} at {target}",),
    "box unmount": ("unmounted {source} from {target}",),
    "box hide": ("hid {path}",),
    "box unhide": ("stopped hiding {path}",),
    "box containers": ("set containers to {enabled}",),
    "box inside_mcp": ("set MCP tools for the agent inside to {enabled}",),
    "box delete": ("deleted",),
    "snapshot": ("took snapshot {snapshot} ({name})", "took snapshot {snapshot}"),
    "rollback": ("rolled back to {snapshot} ({name})", "rolled back to {snapshot}"),
    "undo": ("undid the changes to {changed} paths in {folder}, after checkpoint {previous}",),
    "fork": ("forked into {boxes}",),
    "project": ("{notice}",),
    "apply": ("applied {applied} changes to this machine, and {refused} were refused",),
    "discard": ("discarded the changes to {paths}", "discarded all changes"),
    "connection allowed": ("reached {host}:{port}", "reached {host}"),
    "connection denied": ("was denied {host}:{port}: {reason}", "was denied {host}: {reason}", "was denied {host}"),
    "network": (
        "set the network to {mode}, allowing {allow}, with the host ports {host_ports}",
        "set the network to {mode}, with the host ports {host_ports}",
        "set the network to {mode}, allowing {allow}",
        "set the network to {mode}",
    ),
    "secret bound": ("gave it the secret {name}",),
    "secret unbound": ("took away the secret {name}",),
    "call": ("{name}",),
}
_FLAGS = (("allowed", ("denied", "allowed")), ("bound", ("unbound", "bound")))
_REMARKS = {"timed_out": "timed out", "cancelled": "cancelled", "out_of_memory": "out of memory"}


def describe(kind: str, facts: Mapping[str, Any]) -> str:
    action = facts.get("action") or next((words[bool(facts[flag])] for flag, words in _FLAGS if flag in facts), "")
    shown = {name: _as_text(value) for name, value in facts.items() if value not in ("", [])}
    remarks = [words for name, words in _REMARKS.items() if facts.get(name)]
    if user := shown.pop("user", None):
        remarks.append(f"as {user}")
    if error := shown.pop("error", None):
        remarks.append(f"failed: {error}")
    if facts.get("count", 1) != 1:
        remarks.append(f"{facts['count']} times")
    if kind == "snapshot" and facts.get("reason") != "asked":
        remarks.append("automatic" if facts.get("reason") == "automatic" else f"before a {facts.get('reason')}")
    return _format(_FORMATS.get(f"{kind} {action}".strip(), ()), shown) + "".join(f" [{each}]" for each in remarks)


def _format(formats: tuple[str, ...], shown: Mapping[str, str]) -> str:
    for text in formats:
        try:
            return text.format_map(shown)
        except KeyError:
            continue
    return " ".join(value if name == "action" else f"{name}={value}" for name, value in shown.items())


def _as_text(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, list) else str(value)
