"""The table of settings: each one's environment variable, flag, key in config.toml, default and help text."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

from .kubernetes import KubernetesSettings
from .values import (
    ACCOUNTS,
    ListOf,
    integer,
    lenient_switch,
    local_path,
    number,
    one_of,
    path_pattern,
    plain_text,
    setting,
    switch,
)


def url_path(value: object) -> str:
    if not plain_text(value).startswith("/") or any(mark in str(value) for mark in "?#{} "):
        raise ValueError("a URL path that starts with /")
    return str(value).rstrip("/") or "/"


def url_prefix(value: object) -> str:
    return url_path("/" + plain_text(value).strip("/")).rstrip("/")


def listen_address(value: object) -> tuple[str, int]:
    host, colon, port = plain_text(value).rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 65536):
        raise ValueError("HOST:PORT, or :PORT for every interface")
    return host.strip("[]"), int(port)


def http_url(value: object) -> str:
    from urllib.parse import urlsplit

    expected = "a URL like https://box.example.com"
    try:
        parts = urlsplit(plain_text(value))
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(expected) from None
    if not usable or parts.query or parts.fragment or "@" in parts.netloc:
        raise ValueError(expected)
    default_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.lower().removesuffix(default_port)}{parts.path.rstrip('/')}"


def address_range(value: object) -> str:
    import ipaddress

    try:
        return str(ipaddress.ip_network(plain_text(value), strict=False))
    except ValueError:
        raise ValueError("addresses or ranges like 10.0.0.0/8") from None


def shell_words(value: object) -> tuple[str, ...]:
    import shlex

    try:
        return tuple(map(str, value) if isinstance(value, list) else shlex.split(plain_text(value)))
    except ValueError:
        raise ValueError("arguments, quoted as for a shell") from None


def screen_dimensions(value: object) -> tuple[int, int]:
    width, _, height = plain_text(value).lower().partition("x")
    if not all(side.isdecimal() and 320 <= int(side) <= 7680 for side in (width, height)):
        raise ValueError("WIDTHxHEIGHT, each from 320 to 7680")
    return int(width), int(height)


def domain_name(value: object) -> str:
    name = plain_text(value).lower().removeprefix("*").strip(".")
    if not (name.isascii() and all(label.replace("-", "").isalnum() for label in name.split("."))):
        raise ValueError("a domain like preview.example.com")
    return name


def recipient_rule(value: object) -> str:
    account, _, recipient = plain_text(value).partition(":")
    if account.lower() not in ACCOUNTS or not recipient.strip():
        raise ValueError(f"ACCOUNT:RECIPIENT, the account being {' or '.join(ACCOUNTS)}")
    return f"{account.lower()}:{recipient.strip()}"


def token_text(value: object) -> str:
    if not (plain_text(value).isascii() and str(value).isprintable()):
        raise ValueError("printable ASCII")
    return str(value)


@dataclasses.dataclass(frozen=True, repr=False)  # it holds tokens
class Settings(KubernetesSettings):
    home: Path = setting(Path("~/.deskbox"), local_path, "The directory that holds boxes, tokens and config.toml.")
    addr: tuple[str, int] | None = setting(
        None, listen_address, "Where to listen; :8080 is every interface. Default: 127.0.0.1:8080.", variable="MCP_ADDR"
    )
    mcp_path: str = setting("/mcp", url_path, "The path of the MCP endpoint.", variable="MCP_HTTP_PATH")
    stateless: bool = setting(False, lenient_switch, "Keep no MCP sessions.", variable="MCP_STATELESS")
    json_response: bool = setting(
        False, lenient_switch, "Answer MCP calls with JSON, never an event stream.", variable="MCP_JSON_RESPONSE"
    )
    base_path: str = setting("", url_prefix, "A URL prefix for every route, behind a proxy.", variable="BASE_PATH")
    public_url: str | None = setting(None, http_url, "The server's URL for clients, behind a reverse proxy.")
    trusted_proxies: tuple[str, ...] = setting(
        (), ListOf(address_range), "IPs or ranges whose X-Forwarded headers are trusted.", flag="--trusted-proxy"
    )
    # Tokens have no flags, because any user of the machine can read a command line.
    auth_token: str | None = setting(
        None, token_text, "An agent token. Default: generated and saved.", variable="MCP_AUTH_TOKEN", flag=None
    )
    owner_token: str | None = setting(None, token_text, "The owner's token. Default: generated and saved.", flag=None)
    metrics_token: str | None = setting(None, token_text, "A token that reads /metrics and nothing else.", flag=None)
    no_auth: bool = setting(False, switch, "Treat a request with no token as an agent's. Loopback only.")
    allowed_hosts: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Host names of this server, besides localhost.", flag="--allowed-host"
    )
    allowed_origins: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Other web origins that may send requests.", flag="--allowed-origin"
    )
    tls_cert: Path | None = setting(None, local_path, "A PEM certificate chain; turns on HTTPS.")
    tls_key: Path | None = setting(None, local_path, "The TLS private key, if it is in a separate file.")
    runtime: str = setting(
        "namespaces" if sys.platform == "linux" else "docker",
        plain_text,
        "What runs boxes: namespaces (the default on Linux), docker (elsewhere), kubernetes, host, or a plug-in.",
    )
    image: str | None = setting(None, plain_text, "The default image. Default: host; in containers, python:3.12.")
    template: str | None = setting(None, plain_text, "The template for boxes created with no template or image.")
    agent_images: tuple[str, ...] = setting(
        (),
        ListOf(plain_text),
        "Images that agents may pull with your credentials, such as example.com/team/*.",
        flag="--agent-image",
    )
    host_spawner: Path | None = setting(
        None,
        local_path,
        "On host, the socket of a spawner that runs boxes as another user. compose.yaml sets it.",
        flag=None,
    )
    oci_runtime: str | None = setting(None, plain_text, "On docker, the OCI runtime, such as runsc for gVisor.")
    kit_image: str | None = setting(
        None, plain_text, "On docker and kubernetes, an image with Python from which the guest is built."
    )
    root: Path | None = setting(
        None, local_path, "The default box's workspace. Default: the current directory.", variable="SANDBOX_ROOT"
    )
    shell: str = setting("bash", plain_text, "The shell that runs commands.", variable="SANDBOX_SHELL")
    pass_env: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Environment variables that commands get, such as AWS_*. Never the server's settings."
    )
    file_scope: str = setting(
        "auto",
        one_of("auto", "workspace", "box"),
        "The paths that MCP's file tools and cwd may use: workspace or box. With auto it is the whole of an isolated "
        "box, and the workspace on the host runtime and for ?tools=core.",
    )
    writable_git: bool = setting(False, switch, "Give boxes the real .git of a mounted folder, unguarded.")
    hide_paths: tuple[str, ...] = setting(
        (), ListOf(path_pattern), "Patterns of more paths in mounted folders that boxes see empty.", flag="--hide-path"
    )
    share_paths: tuple[str, ...] = setting(
        (), ListOf(path_pattern), "Patterns of protected paths that boxes get as they are.", flag="--share-path"
    )
    checkpoints_mb: int = setting(10_240, integer(0), "Disk space for each mounted folder's checkpoints; 0 takes none.")
    review: bool = setting(False, switch, "Hold the default box's workspace changes until you apply them.")
    containers: bool = setting(False, switch, "Let the default box and new project boxes run Docker and sandboxes.")
    auto_snapshot_seconds: int = setting(
        0, integer(0), "Snapshot a box before a change if its last snapshot is this old; 0 is never."
    )
    snapshots_mb: int = setting(20_480, integer(0), "Total snapshot size at which agents can take no more.")
    history_days: int = setting(
        14, integer(1, 3650), "Days to keep timelines (audit logs), checkpoints and automatic snapshots."
    )
    timeline_events: int = setting(20_000, integer(100), "Maximum events in a box's timeline; the oldest are dropped.")
    carry_over: bool = setting(True, switch, "Bring your toolchains, git identity and package mirrors into boxes.")
    host_folders: tuple[Path, ...] = setting(
        (), ListOf(local_path), "More program directories to mount read-only in the host image.", flag="--host-folder"
    )
    network: str = setting(
        "public", one_of("public", "allowlist", "none"), "The firewall mode of new boxes: public, allowlist or none."
    )
    allow: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Hosts or ranges, even private ones, that the firewall allows; or packages."
    )
    host_ports: tuple[int, ...] = setting(
        (), ListOf(integer(1, 65535)), "Ports of this machine's loopback that boxes may reach.", flag="--host-port"
    )
    private_ranges: tuple[str, ...] = setting(
        (), ListOf(address_range), "More addresses that count as private, such as a cluster's.", flag="--private-range"
    )
    memory_mb: int | None = setting(
        None, integer(0), "Each box's memory limit; 0 is none. Default: half the machine's; on kubernetes, 2048."
    )
    cpus: float | None = setting(None, number, "Each box's CPU limit; 0 is none. Default: an equal share when busy.")
    processes: int | None = setting(None, integer(0), "Each box's process and thread limit; 0 is none. Default: 4096.")
    disk_mb: int | None = setting(None, integer(0), "Each box's disk limit; 0 is none. Default: half the free disk.")
    disk_reserve_mb: int | None = setting(
        None, integer(0), "What boxes must leave free on each disk; 0 is none. Default: a tenth of it, up to 2048."
    )
    max_boxes: int = setting(2000, integer(1), "Maximum number of boxes, running or not.")
    spare_boxes: int = setting(
        2, integer(0, 1000), "On namespaces, the size of the warm pool, whose boxes are like the last one created."
    )
    quota_boxes: int = setting(0, integer(0, 1 << 30), "Maximum boxes for each agent token; 0 is no limit.")
    quota_memory_mb: int = setting(0, integer(0), "Maximum sum of a token's memory limits; 0 is no limit.")
    quota_cpus: float = setting(0, number, "Maximum sum of a token's CPU limits; 0 is no limit.")
    lease_pause_seconds: float = setting(
        3600, number, "How long a box whose lease lapsed stays paused, before it is stopped."
    )
    lease_retention_seconds: float = setting(86_400, number, "How long after its lease lapsed a box is deleted.")
    max_commands: int = setting(256, integer(1, 1000), "Maximum commands running at once in one box.")
    max_body_mb: int = setting(64, integer(1), "Maximum size of a JSON request, or a file read or edited as text.")
    max_upload_mb: int = setting(102_400, integer(1), "Maximum size of an upload.")
    max_output_chars: int = setting(
        30_000, integer(200, 1 << 21), "Maximum output in one MCP result, as bytes of JSON."
    )
    max_read_kb: int = setting(18, integer(1), "How much of a file ReadFile returns at once.")
    background_after_seconds: float = setting(
        30, number, "How long ExecCommand waits for a command with no timeout, which then goes on in the background."
    )
    recording_mb: int = setting(24, integer(0), "Maximum size of a terminal's recording; 0 turns recording off.")
    smyth_image: str = setting("ubuntu:latest", plain_text, "The image that SpawnContainer tries first.")
    smyth_buffer_chars: int = setting(10_000, integer(2, 1_000_000), "The size of the output buffer of Smyth's tools.")
    browser_mode: str = setting(
        "auto",
        one_of("auto", "headless", "desktop"),
        "Where the browser starts; auto is the desktop if that is running.",
    )
    browser_args: tuple[str, ...] = setting((), shell_words, "More arguments for Chromium.")
    browser_masking: bool = setting(False, switch, "Hide from pages that the browser is automated.")
    confine_browser_driver: bool = setting(
        True, switch, "On Linux, refuse to run Playwright's driver outside bubblewrap."
    )
    screen_size: tuple[int, int] = setting((1280, 800), screen_dimensions, "The desktop's and headless browser's size.")
    preview_domain: str | None = setting(None, domain_name, "A wildcard domain that points here, for previews.")
    preview_addr: tuple[str, int] | None = setting(
        None, listen_address, "The first of 100 ports for previews, in place of subdomains. Default: the next port."
    )
    accounts_box: str = setting(
        "accounts",
        plain_text,
        "The box whose browser is signed in to accounts. Any other than `accounts` shares the sign-ins with agents.",
    )
    read_only_accounts: tuple[str, ...] = setting(
        (), ListOf(one_of(*ACCOUNTS, "all")), "Accounts that send and change nothing.", flag="--read-only-account"
    )
    approve_sends: tuple[str, ...] = setting(
        (), ListOf(one_of(*ACCOUNTS, "all")), "Accounts whose every send waits for your approval."
    )
    send_without_approval: tuple[str, ...] = setting(
        (), ListOf(one_of(*ACCOUNTS, "all")), "Accounts from which agents may send to new recipients without asking."
    )
    allowed_recipients: tuple[str, ...] = setting(
        (),
        ListOf(recipient_rule),
        "ACCOUNT:RECIPIENT. A listed account sends to nobody else.",
        flag="--allowed-recipient",
    )
    phone_region: str | None = setting(None, plain_text, "The country of phone numbers that have no +, such as GB.")
    outlook_url: str | None = setting(None, http_url, "The URL of Outlook on the web.", variable="OUTLOOK_URL")
    openmessage_url: str | None = setting(None, http_url, "An OpenMessage server, for Google Messages.")
    openmessage_token: str | None = setting(None, token_text, "The OpenMessage server's bearer token.", flag=None)
    adb_host: str | None = setting(
        None, plain_text, "An Android device or emulator to connect to.", variable="ADB_HOST"
    )
    adb_port: int = setting(5555, integer(1, 65535), "The Android device's adb port.", variable="ADB_PORT")
    adb_serial: str | None = setting(None, plain_text, "The device to use, if adb has several.", variable="ADB_SERIAL")
    legacy_ports: bool = setting(False, switch, "Also listen on Agent Sandbox's ports: 8091, 8079, 9222, 8081, 7007.")
    keep_boxes: bool = setting(False, switch, "Leave boxes running when the server exits.")
    idle_exit_seconds: float = setting(0, number, "Exit after this long with no request or running box; 0 is never.")
    log_format: str = setting("text", one_of("text", "json"), "text, or json for JSON lines and no banner.")
    log_requests: bool = setting(False, switch, "Log each request, without its query. The debug level does too.")
    log_level: str = setting("info", one_of("debug", "info", "warning", "error"), "debug, info, warning or error.")


@dataclasses.dataclass(frozen=True)
class Option:
    key: str
    variable: str
    flag: str | None
    meaning: str
    default: object
    parse: Callable[[object], object]


OPTIONS = {
    field.name: Option(
        key=field.name,
        variable=field.metadata.get("variable", f"DESKBOX_{field.name.upper()}"),
        flag=field.metadata.get("flag", "--" + field.name.replace("_", "-")),
        meaning=field.metadata["meaning"],
        default=field.default,
        parse=field.metadata["parse"],
    )
    # The Kubernetes settings, which are keyword-only, come last.
    for field in sorted(dataclasses.fields(Settings), key=lambda field: field.kw_only is True)
}
