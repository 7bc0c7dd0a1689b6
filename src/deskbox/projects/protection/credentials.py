"""Finding the credentials in the text of a settings file. A value that may be one counts as one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .secret_names import Layout


class Credential(NamedTuple):
    start: int
    end: int
    name: str
    """The setting that it belongs to. It is never part of a credential."""


_PROVIDER_TOKEN = re.compile(
    r"(?<![A-Za-z0-9])(?:sk-[\w-]{32,}|[sr]k_(?:live|test)_\w{20,}|whsec_\w{24,}|gh[pousr]_\w{30,}|github_pat_\w{40,}"
    r"|glpat-[\w-]{20,}|xox[abeprs]-[\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{35}|GOCSPX-[\w-]{20,}|npm_\w{36}"
    r"|pypi-AgE[\w-]{40,}|hf_\w{30,}|gsk_\w{40,}|xai-\w{40,}|SG\.[\w-]{20,}\.[\w-]{40,}|do[por]_v1_\w{60,}|shpat_\w{32})",
    re.ASCII,
)
_MADE_UP = re.compile(r"example|your|x{6}|0{8}|placeholder|dummy|fake", re.IGNORECASE)
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\[rn])*+(.+?)(?:(?:\r?\n|\\r\\n|\\n)?-----END |\Z)",
    re.DOTALL,
)
_PUBLIC_BLOCK = re.compile(
    r"-----BEGIN ([A-Z0-9 ]{0,30}(?:CERTIFICATE|PUBLIC KEY|REQUEST|PARAMETERS|CRL))-----[^-]*+-----END \1-----"
)
_PUBLIC_LABEL = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}(CERTIFICATE|PUBLIC KEY|PARAMETERS|CRL|PKCS7)")
_IN_TEXT = [
    re.compile(r"://[^\s/:@\"']{0,200}:([^\s\"']{1,500})@"),  # a URL's password, which people do not always escape
    re.compile(r"(?<![\w/])\w{1,64}:([^\s\"'@]{1,200})@(?:tcp|unix)\("),  # the same for Go's MySQL driver
    re.compile(r"\b(?:Bearer|Basic) +([\w.~+/=-]{8,})"),
    re.compile(r"--[\w-]{0,30}(?:key|token|secret|password)(?:\",\s*\"| +)([^\s\"'-][^\s\"']*)"),
    re.compile(r"(?<![\w-])(eyJ[\w-]{8,}+\.[\w-]++\.[\w-]*+)(?<!\.)"),
]
_WORD = re.compile(r"[A-Za-z0-9+/_-]{16,}=*")
_ASSIGNMENT = re.compile(
    r"(?P<first>^[ \t]*+(?:[#;]++[ \t]*+|//[ \t]++|-[ \t]++)?(?:(?:export|set|declare -x)[ \t]++)?)?"
    r"(?<![\w.-])(?P<key>[\w.-]{1,100}+)(?P<quote>\\?[\"'])?[ \t]*+(?P<sign>=>?|:(?!//))[ \t]*+",
    re.MULTILINE,
)
_QUOTED = re.compile(
    r'"""(.*?)"""|\'\'\'(.*?)\'\'\'|"((?:\\.|[^"\\])*+)"|\'((?:\\.|\'\'|[^\'\\])*+)\'|`([^`]*+)`|\\"(.*?)\\"', re.DOTALL
)
_AFTER_QUOTED = re.compile(r"[\s,;)}\]]|\Z")
_HEREDOC = re.compile(r"<<-?(\w+)\r?\n(.*?)(?:\r?\n[ \t]*\1\b|\Z)", re.DOTALL)
_REST_OF_LINE = re.compile(r"(?:\\\r?\n|[^\r\n])*+")
_INLINE = re.compile(r"[^\s;&\"']*+")
_LIST = re.compile(r"\[(?:\"(?:\\.|[^\"\\])*+\"|[^\]\"])*+\]?")
_MEMBERS = re.compile(r"(\[\s*)?\{|(- )?[\w.-]+:\s")
_BRACKETS = re.compile(r"\"(?:\\.|[^\"\\])*+\"|[][{}]")
_OBJECT = re.compile(r"(\[\s*+)?\{")
_BLOCK_FOLLOWS = re.compile(r"([|>][+-]?\d?)?[ \t]*+(?=[\r\n]|\Z)")
_MEMBER_VALUE = re.compile(r"[^,}\r\n]*+")
_NETRC = re.compile(r"\b(password|account)\s+(\"(?:\\.|[^\"\\])*+\"|\S+)")
_LAST_COLUMNS = re.compile(r"^(?:(?:(?:\\.|[^:\\\n])*+:){4}|[^:\n]*+:)([^\r\n]+)", re.MULTILINE)

_SECRET_KEY = re.compile(
    r"secret|token|passw|passphrase|passcode|credential|apikey|private|mnemonic|webhook|authorization"
    r"|(?:keys?|pass|pwd|auth|salt)(?:_|\d|$)|(?:^|_)(?:pw|psk|pin|pat|sk|creds?|pepper|seed|dsn|sig|signature|cookie"
    r"|session|hmac|otp|totp|jwt|bearer|license)(?:_|\d|$)"
)
# A setting about a credential, such as TOKEN_URL or PASSWORD_MIN_LENGTH.
_DESCRIBES = re.compile(
    r"(?:^|_)(?:url|uri|dsn|endpoint|host|port|domain|path|file|dir|name|user|username|email|type|mode|method|driver|store"
    r"|provider|algorithm|alg|issuer|audience|region|prefix|enabled|ttl|timeout|lifetime|expiry|expiration|expires(?:_in)?"
    r"|length|size|limit|rounds|seconds|minutes|hours|days|age|version|tokens)$"
)
_NO_VALUE = re.compile(
    r"|true|false|yes|no|on|off|null|none|[01]|\$\{[\w:]+\}|\$[A-Z_]+|\$\([\w ./:-]+\)", re.IGNORECASE
)
_REFERENCE_ONLY = re.compile(r"\$[A-Z_]+")


def has_provider_token(text: str) -> bool:
    """Returns whether the text holds what looks like a token that a real service gave out."""
    return any(not _MADE_UP.search(match[0]) for match in _PROVIDER_TOKEN.finditer(text))


def without_provider_tokens(text: str, placeholder: str) -> str:
    """Replaces what is surely a credential, in a text that is not a settings file."""
    return _PROVIDER_TOKEN.sub(lambda match: match[0] if _MADE_UP.search(match[0]) else placeholder, text)


def find_credentials(text: str, layout: Layout) -> list[Credential]:
    """Returns the credentials in order. None overlaps another."""
    text = re.sub(r"\r(?!\n)", "\n", text)
    if layout == "key" and not _PRIVATE_KEY.search(text) and _PUBLIC_LABEL.search(text):
        return []
    if layout == "opaque" or (layout == "key" and not _PRIVATE_KEY.search(text)):
        return [Credential(0, len(text.rstrip()), "file")] if text.strip() else []
    public = [match.span() for match in _PUBLIC_BLOCK.finditer(text)]
    shapes = [match.span(1) for pattern in (_PRIVATE_KEY, *_IN_TEXT) for match in pattern.finditer(text)]
    shapes += [match.span() for match in _PROVIDER_TOKEN.finditer(text)]
    searched = _blank(text, public)
    shapes += [match.span() for match in _WORD.finditer(searched) if _looks_random(match[0])]
    if layout == "columns":
        shapes += [match.span(1) for match in _LAST_COLUMNS.finditer(text)]
    elif layout == "netrc":
        shapes += [match.span(2) for match in _NETRC.finditer(text)]
    shapes += _values(text, layout)
    return _named(text, _merged([span for span in shapes if not _is_no_value(text[span[0] : span[1]])]))


def _values(text: str, layout: Layout) -> Iterator[tuple[int, int]]:
    """Yields the value of each setting whose name says that it is a credential, also in a comment or another value."""
    position = group_end = 0
    while match := _ASSIGNMENT.search(text, position):
        position = match.end()
        is_first = match["first"] is not None
        is_member = (
            is_first or match["quote"] or text[max(0, match.start() - 2) : match.start()].rstrip().endswith(("{", ","))
        )
        if match["sign"] == ":" and not is_member:  # a sentence
            continue
        if position < group_end and _OBJECT.match(text, position):
            continue
        is_credential = _names_credential(match["key"], in_group=position < group_end)
        if is_credential or match["key"] in ("data", "stringData"):  # those of a Secret of Kubernetes
            start, end = _value(text, match, layout)
            if layout != "env" and _MEMBERS.match(text, start, end):
                group_end = max(group_end, end)
            elif is_credential:
                position = max(position, end)
                yield start, end


def _value(text: str, assignment: re.Match[str], layout: Layout) -> tuple[int, int]:
    start, is_first = assignment.end(), assignment["first"] is not None
    if quoted := _QUOTED.match(text, start):
        if _AFTER_QUOTED.match(text, quoted.end()) or not is_first:
            return quoted.span(quoted.lastindex or 0)
        return start, quoted.end() + len(_at(_REST_OF_LINE, text, quoted.end()))  # as in 'it'"'"'s'
    if heredoc := _HEREDOC.match(text, start):
        return heredoc.span(2)
    if layout != "env":
        if _OBJECT.match(text, start):
            return start, _closing_bracket(text, start)
        if items := _at(_LIST, text, start):
            inner = items[1:].removesuffix("]").strip()
            inner = inner[1:-1] if inner[:1] == inner[-1:] == '"' else inner
            first = text.index(inner, start)
            return first, first + len(inner)
        if marker := _BLOCK_FOLLOWS.match(text, start):
            return _indented_block(text, assignment, marker)
    if not is_first and assignment["sign"] == ":":  # as in {password: two words, port: 1}
        return start, start + len(_at(_MEMBER_VALUE, text, start).rstrip())
    if not is_first and not assignment["key"].startswith("_"):  # .npmrc has //host/:_authToken=
        return start, start + len(_at(_INLINE, text, start).rstrip(",}"))
    value = _at(_REST_OF_LINE, text, start)
    if layout == "env":
        value = re.split(r"[ \t]#", text[start - 1] + value)[0][1:]
    return start, start + len(value.rstrip())


def _at(pattern: re.Pattern[str], text: str, position: int) -> str:
    match = pattern.match(text, position)
    return match[0] if match else ""


def _indented_block(text: str, assignment: re.Match[str], line: re.Match[str]) -> tuple[int, int]:
    """Returns the lines below a setting of YAML or INI that hold its value."""
    if assignment["first"] is None:
        return line.end(), line.end()
    depth = len(assignment["first"])
    block = re.compile(rf"(?:\s*\n[ \t]{{{depth + 1},}}+[^\r\n]+)*+").match(text, line.end())
    value = block[0].strip() if block else ""
    start = text.index(value, line.end())
    return start, start + len(value)


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for mark in _BRACKETS.finditer(text, start):
        depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(mark[0], 0)
        if not depth:
            return mark.end()
    return len(text)


def _names_credential(key: str, *, in_group: bool = False) -> bool:
    """`in_group` says that the setting is a member of one whose name says so, such as `passwords`."""
    words = re.sub(r"[.-]|(?<=[a-z])(?=[A-Z])", "_", key).lower()
    if "webhook" in words and words.endswith(("url", "uri")):  # knowing the address is all that it takes
        return True
    is_described = _DESCRIBES.search(words) and not (words.endswith("tokens") and "max" not in words)
    return bool(in_group or _SECRET_KEY.search(words)) and not is_described


def _is_no_value(value: str) -> bool:
    if value.startswith("$") and value[1:2] not in "{(":  # $ecret is a password, and $SECRET is a variable
        return bool(_REFERENCE_ONLY.fullmatch(value))
    return bool(_NO_VALUE.fullmatch(value))


def _looks_random(word: str) -> bool:
    """Returns whether a word was generated, as opposed to being made of words, like a path or a model's name."""
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", word, re.IGNORECASE):
        return True
    if word.replace("_", "").isupper() and "_" in word:  # a variable's name
        return False
    parts = re.split(r"[/_+=-]", word)
    # Random text keeps switching between digits, capitals and small letters.
    pieces = [len(re.findall(r"\d+|[A-Z]?[a-z]+|[A-Z]+(?![a-z])", part)) for part in parts]
    for part, count in zip(parts, pieces, strict=True):
        if len(part) >= 16 and (count * 4 > len(part) or len(re.findall(r"\d+", part)) > 1):
            return True
    is_mixed = word not in (word.lower(), word.upper())
    return bool(re.search(r"[0-9a-fA-F]{24}", word)) or (is_mixed and len(word) >= 20 and sum(pieces) * 3 > len(word))


def _blank(text: str, spans: list[tuple[int, int]]) -> str:
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], " " * (end - start)]
        position = end
    return "".join(pieces) + text[position:]


def _merged(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def _named(text: str, spans: list[tuple[int, int]]) -> list[Credential]:
    """Names each span after the last setting before it."""
    credentials, position, name = [], 0, "value"
    for start, end in spans:
        for match in _ASSIGNMENT.finditer(text, position, start):
            if match["first"] is not None or match["quote"] or _names_credential(match["key"]):
                name = match["key"]
        credentials.append(Credential(start, end, name))
        position = end
    return credentials
