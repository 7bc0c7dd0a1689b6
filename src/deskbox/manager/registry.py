"""The index of a server's boxes, by id and by name."""

from collections.abc import Iterator

from ..box.box import Box


class BoxRegistry:
    """Holds the boxes that callers can address. Spare boxes and setup boxes are not in it."""

    def __init__(self) -> None:
        self._by_id: dict[str, Box] = {}
        self._by_name: dict[str, Box] = {}
        self.ids = self._by_id.keys()
        """A live view of the ids."""

    def __iter__(self) -> Iterator[Box]:
        return iter(self._by_id.values())

    def __len__(self) -> int:
        return len(self._by_id)

    def find(self, reference: str) -> Box | None:
        return self._by_id.get(reference) or self._by_name.get(reference)

    def add(self, box: Box) -> Box:
        self._by_id[box.record.id] = self._by_name[box.name] = box
        return box

    def remove(self, box: Box) -> bool:
        """Removes the box, and returns whether it was there."""
        if self._by_id.pop(box.record.id, None) is None:
            return False
        del self._by_name[box.name]
        return True
