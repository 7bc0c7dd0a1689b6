"""Recognising by its name a file that may hold credentials, and how they are written in it."""

import re
from typing import Literal, NamedTuple

Layout = Literal["env", "settings", "netrc", "columns", "key", "opaque"]


class SecretName(NamedTuple):
    layout: Layout
    is_certain: bool
    """Whether such a file is secret even while no credential is found in it."""
    original: str | None = None
    """For a backup or an editor's swap file: the path of the file that it copies."""


_SAMPLE = re.compile(r"[._-](example|sample|template|tmpl|tpl|dist|defaults?|schema)\b", re.IGNORECASE)
# Programs and documents about the environment, such as .env.d.ts.
_CODE = r"(?!.*\.([cm]?[jt]sx?|py|rb|go|rs|md|html)\Z)"
_NAMES: list[tuple[str, Layout, bool]] = [
    (rf"{_CODE}\.env([._-].*)?|.+\.env(\.local)?|\.dev\.vars(\..+)?|\.flaskenv|\.secrets?", "env", True),
    (r"\.envrc([._-].+)?|\.Renviron", "env", False),
    (r"id_(rsa|dsa|ecdsa|ed25519)(?!.*\.pub\Z)[\w.-]*|.+\.(p12|pfx|ppk|kdbx)", "key", True),
    (r".+\.(pem|key|p8|jks|keystore)", "key", False),
    (r"\.vault[-_](token|pass(word)?)(\.txt)?", "opaque", True),
    (r"[._]netrc", "netrc", True),
    (r"\.pgpass|\.htpasswd", "columns", True),
    (r"\.pypirc|\.git-credentials|\.s3cfg|\.boto|\.my\.cnf|\.dockercfg|kubeconfig(\.ya?ml)?", "settings", True),
    (r"\.npmrc|\.yarnrc(\.yml)?|\.terraformrc|\.sentryclirc|.+\.tfvars(\.json)?|.+\.tfstate", "settings", False),
    (r"\.?(credentials|secrets?)(\.\w+)?\.(json|ya?ml|toml|ini|properties)|\.?credentials", "settings", False),
    (r"(.*(service[-_]?account|adminsdk|[-_]credentials)|client_secret).*\.json|(auth|token)\.json", "settings", False),
    (r"\.?mcp\.json|(local\.settings|settings\.local)\.json|opencode\.jsonc?|\.?mise\.local\.toml", "settings", False),
    (r"(key|keystore|local)\.properties", "settings", False),
]
_PATTERNS = [(re.compile(pattern, re.IGNORECASE | re.DOTALL), SecretName(*rest)) for pattern, *rest in _NAMES]  # type: ignore[arg-type]
_IN_TOOL_FOLDER = re.compile(
    r"(^|/)(\.kube/config|\.docker/config\.json|\.bundle/config|\.(claude|gemini)/settings\.json|\.codex/config\.toml)\Z"
)
# Vim's swap files, Emacs's auto-saves, and the backups and drafts of other editors.
_COPY = re.compile(
    r"\.?(.+)\.(?:sw[a-p]|un~|kate-swp)|#(.+)#|(.+?)(?:~|\.~\d+~|\.(?:bak|backup|old|orig|save|tmp)|___jb_\w+___)",
    re.DOTALL,
)
# One quick test for the many names that match nothing.
_ANY = re.compile("|".join(f"(?:{pattern})" for pattern, _, _ in _NAMES), re.IGNORECASE | re.DOTALL)


def secret_name(path: str) -> SecretName | None:
    name = path.rpartition("/")[2]
    if copy := _COPY.fullmatch(name):
        stem = copy[copy.lastindex or 0]
        for each in (stem, f".{stem}"):  # Vim adds no second dot
            original = path.removesuffix(name) + each
            if found := _plain_name(original, each):
                return found._replace(original=original)
    return _plain_name(path, name)


def _plain_name(path: str, name: str) -> SecretName | None:
    if "." in path[: -len(name)] and _IN_TOOL_FOLDER.search(path):
        return SecretName("settings", False)
    if not _ANY.fullmatch(name) or _SAMPLE.search(name) or name.lower().startswith(("example.", "sample.")):
        return None
    return next(found for pattern, found in _PATTERNS if pattern.fullmatch(name))
