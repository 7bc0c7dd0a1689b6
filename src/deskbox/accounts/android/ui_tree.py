"""What is on the screen, from uiautomator's XML. Any app can put what it likes in that."""

import dataclasses
import json
import re
from xml.parsers import expat

from ...abilities.desktop.coordinates import Space
from ...abilities.text import ellipsize
from ...base.errors import DeskboxError
from ..recipients import plain

_MAX_NODES = 20_000
_MAX_TEXT_LENGTH = 300
_MAX_INDENT = 12
_BOUNDS = re.compile(r"\[(-?\d{1,6}),(-?\d{1,6})\]\[(-?\d{1,6}),(-?\d{1,6})\]")
_STATES = ("clickable", "scrollable", "checkable", "checked", "selected", "focused", "password")
_LISTS = ("RecyclerView", "ListView", "ScrollView")


@dataclasses.dataclass(frozen=True)
class Node:
    kind: str
    text: str
    description: str
    id: str
    package: str
    bounds: tuple[int, int, int, int]
    """Left, top, right and bottom, in the device's pixels."""
    states: tuple[str, ...]
    depth: int
    in_list: bool

    @property
    def centre(self) -> tuple[int, int]:
        left, top, right, bottom = self.bounds
        return (left + right) // 2, (top + bottom) // 2

    def contains(self, point: tuple[int, int]) -> bool:
        left, top, right, bottom = self.bounds
        return left <= point[0] < right and top <= point[1] < bottom

    def line(self, space: Space) -> str:
        """Returns the node as one line. Texts are quoted, so that none can pass itself off as another line."""
        parts = [_word(self.kind), _quoted(self.text) if self.text else ""]
        parts += [f"description={_quoted(self.description)}" if self.description else ""]
        parts += [f"id={_word(self.id.rpartition('/')[2])}" if self.id else ""]
        parts += ["at={},{}".format(*space.from_screen(*self.centre)), *self.states]
        return " " * min(self.depth, _MAX_INDENT) + " ".join(filter(None, parts))


def parse(xml: bytes) -> list[Node]:
    """Returns the nodes of a UI dump, without those that are only layout or have no area."""
    nodes: list[Node] = []
    ancestry = [(0, False)]
    """For each open element: the depth of its children, and whether they are in a list."""

    def begin(_: str, attributes: dict[str, str]) -> None:
        if len(nodes) + len(ancestry) > _MAX_NODES:
            raise _unreadable("it has too many parts")
        depth, in_list = ancestry[-1]
        node = _node(attributes, depth, in_list)
        is_included = node.contains(node.centre) and bool(node.text or node.description or node.states or node.id)
        if is_included:
            nodes.append(node)
        ancestry.append((depth + is_included, in_list or "scrollable" in node.states or node.kind.endswith(_LISTS)))

    def refuse(*_: object) -> None:
        raise _unreadable("it declares entities")

    parser = expat.ParserCreate("utf-8")
    parser.StartElementHandler, parser.EndElementHandler = begin, lambda _: ancestry.pop()
    parser.StartDoctypeDeclHandler = refuse
    try:
        parser.Parse(xml, True)
    except expat.ExpatError as error:
        raise _unreadable(str(error)) from None
    return nodes


def matching(nodes: list[Node], query: str | None) -> list[Node]:
    """Returns the nodes that match a query or, without one, those that can be read or used."""
    if wanted := plain(query or ""):
        return [node for node in nodes if any(wanted in plain(part) for part in (node.text, node.description, node.id))]
    return [node for node in nodes if node.text or node.description or node.states]


def outline(nodes: list[Node], space: Space, max_chars: int) -> str:
    lines: list[str] = []
    for node in nodes:
        line = node.line(space)
        if (max_chars := max_chars - len(line) - 1) < 0:
            lines.append(f"({len(nodes) - len(lines)} more are left out. Give a query.)")
            break
        lines.append(line)
    return "\n".join(lines)


def _node(attributes: dict[str, str], depth: int, in_list: bool) -> Node:
    edges = _BOUNDS.fullmatch(attributes.get("bounds", ""))
    left, top, right, bottom = map(int, edges.groups()) if edges else (0, 0, 0, 0)
    kind = attributes.get("class", "").rpartition(".")[2]
    states = [name for name in _STATES if attributes.get(name) == "true"]
    if kind.endswith(("EditText", "AutoCompleteTextView")):
        states.append("editable")
    if attributes.get("enabled") == "false":
        states.append("disabled")
    return Node(
        kind=kind,
        text="" if "password" in states else attributes.get("text", ""),
        description=attributes.get("content-desc", ""),
        id=attributes.get("resource-id", ""),
        package=attributes.get("package", ""),
        bounds=(left, top, right, bottom),
        states=tuple(states),
        depth=depth,
        in_list=in_list,
    )


def _quoted(text: str) -> str:
    return json.dumps(ellipsize(text, _MAX_TEXT_LENGTH), ensure_ascii=False)


def _word(name: str) -> str:
    return re.sub(r"[^\w.:-]", "_", name[:80])


def _unreadable(reason: str) -> DeskboxError:
    return DeskboxError("android_failed", f"The screen's description cannot be read: {reason}. Take a screenshot.")
