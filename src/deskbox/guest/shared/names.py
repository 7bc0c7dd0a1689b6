"""File names as Unicode text. A name is any bytes, but JSON carries only text.

A byte that is not UTF-8 is spelled as U+FFFD and two capital hex digits. Where a real name has what would be read as
that, its U+FFFD is itself spelled byte by byte. Every other name is its own spelling.
"""

_MARK = "\ufffd"
_HIGH_BYTES = {f"{byte:02X}": bytes([byte]) for byte in range(0x80, 0x100)}
_SPELLINGS = {0xDC00 + byte[0]: _MARK + digits for digits, byte in _HIGH_BYTES.items()}
_SPELLED_MARK = "".join(f"{_MARK}{byte:02X}" for byte in _MARK.encode())


def spell(name: str) -> str:
    """Returns the spelling of a name or path as `os` gives it."""
    first, *rest = name.split(_MARK)
    return spell_typed(first + "".join((_SPELLED_MARK if part[:2] in _HIGH_BYTES else _MARK) + part for part in rest))


def spell_typed(argument: str) -> str:
    """Returns the spelling of a command's argument, which may have a name's own bytes or be a spelling already."""
    return argument if argument.isascii() else argument.translate(_SPELLINGS)


def parse(spelling: str) -> str:
    """Returns the name or path, as `os` takes it, that `spell` gave this spelling."""
    first, *rest = spelling.split(_MARK)
    pieces = (
        _HIGH_BYTES[part[:2]] + part[2:].encode() if part[:2] in _HIGH_BYTES else (_MARK + part).encode()
        for part in rest
    )
    return first + b"".join(pieces).decode(errors="surrogateescape")
