"""Package mirrors whose URL may hold a token. A box knows one by an alias, and the egress worker knows the URL."""

import dataclasses
import re
from urllib.parse import SplitResult, parse_qsl, unquote

from ..guest.shared.locations import PROXY_PORT

ALIAS_ORIGIN = f"http://127.0.0.1:{PROXY_PORT}"

# A token can look like any name, so only these words, and names joined from them, are known not to be one.
_WORD = (
    r"\+?simple|pypi|pip|python|index|web|npm|npmjs|node|registry|packages?|repository|repo|mirrors?|proxy|remote"
    r"|virtual|group|hosted|local|cache|public|all|root|api|artifactory|nexus|go|golang|goproxy|sumdb|sum|org|cargo"
    r"|crates|io|git|rust|rustup|lang|static|dist|whl|nightly|test|stable|cpu|xpu|hf|huggingface|(cu|rocm|v)?[0-9]{1,3}"
)
_KNOWN_SEGMENT = re.compile(rf"(({_WORD})([-_.]({_WORD}))*)?")
# In these products' layouts, the other segments name a repository or its owner, and a token goes in a header.
_KNOWN_LAYOUT = re.compile(
    r"""[^/]+(/nexus)?/repository/[\w.-]+                                       # Nexus
    | [^/]+/artifactory/(api/\w+/)?[\w.-]+                                      # Artifactory
    | [^/]+/api/v4/(projects|groups)/[0-9]+(/-)?                                # GitLab
    | [^/]+(/[\w.-]+){2}(?=/\+simple)                                           # devpi
    | [^/]+(/[^/]+){1,2}/_packaging/[^/]+                                       # Azure Artifacts
    | [^/]+\.codeartifact\.[\w-]+\.amazonaws\.com/\w+/[\w.-]+                   # AWS CodeArtifact
    | [\w-]+\.pkg\.dev(/[\w.-]+){2}                                             # Google Artifact Registry
    | ([\w.]+\.)?github\.com(/[\w.-]+){1,2}                                     # GitHub
    """,
    re.VERBOSE,
)
# An owner's or a repository's name, which the names of its packages may well contain.
_NAME = re.compile(r".{0,7}|[a-z]{1,15}([-_.][a-z]{1,15})*")


@dataclasses.dataclass(frozen=True)
class Mirror:
    origin: str
    """The scheme, host and port."""
    alias: str
    """The path at ALIAS_ORIGIN that stands for `origin` and `path`."""
    path: str = dataclasses.field(repr=False)
    query: str = dataclasses.field(repr=False)

    @property
    def tokens(self) -> list[str]:
        """The parts of the URL to mask wherever a reply repeats them."""
        parts = [*self.path.split("/"), self.query, *(value for _, value in parse_qsl(self.query))]
        return [part for part in map(unquote, parts) if not _NAME.fullmatch(part) and part.isascii()]


@dataclasses.dataclass
class Mirrors:
    """The mirrors that the user's settings name."""

    addresses: set[tuple[str, int]] = dataclasses.field(default_factory=set)
    """Each mirror's host and port, which boxes must be able to reach even if it is private."""
    aliased: list[Mirror] = dataclasses.field(default_factory=list)
    """Those whose URL may hold a token, and so stays outside boxes."""

    def add(self, url: SplitResult) -> str:
        """Records a mirror, and returns the URL that boxes get for it, which has no login."""
        self.addresses.add((url.hostname or "", url.port or (443 if url.scheme == "https" else 80)))
        origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        hidden, rest = _split_path(url)
        if not (hidden or url.query):
            return origin + rest
        # The alias is numbered, as a digest would let a box check its guesses at the token.
        new = Mirror(origin, f"/mirror/{url.hostname}/{len(self.aliased) + 1}", hidden, url.query)
        known = next((each for each in self.aliased if each == dataclasses.replace(new, alias=each.alias)), None)
        if known is None:
            self.aliased.append(known := new)
        return ALIAS_ORIGIN + known.alias + rest


def _split_path(url: SplitResult) -> tuple[str, str]:
    """Splits a URL's path after the last segment that could be a token. The first part is empty if none could."""
    address = (url.hostname or "") + url.path
    layout = _KNOWN_LAYOUT.match(address)
    known = layout.group().count("/") if layout and f"{address}/"[layout.end()] == "/" else 0
    segments = url.path.split("/")
    unknown = (index for index, text in enumerate(segments) if index > known and not _KNOWN_SEGMENT.fullmatch(text))
    hidden = "/".join(segments[: max(unknown, default=0) + 1])
    return hidden, url.path.removeprefix(hidden)
