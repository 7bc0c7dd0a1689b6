"""Every setting, once: its variable, flag, key in config.toml, default and meaning."""

import dataclasses
import sys
from collections.abc import Callable
from pathlib import Path

from .kubernetes import KubernetesSettings
from .values import (
    ACCOUNTS,
    ListOf,
    address_range,
    amount,
    domain_name,
    http_url,
    lenient_switch,
    listen_address,
    local_path,
    one_of,
    plain_text,
    recipient_rule,
    screen_dimensions,
    setting,
    switch,
    token_text,
    url_path,
    url_prefix,
    whole,
    words,
)


@dataclasses.dataclass(frozen=True)
class Settings(KubernetesSettings):
    home: Path = setting(Path("~/.deskbox"), local_path, "Where boxes, tokens and config.toml are kept.")
    addr: tuple[str, int] | None = setting(
        None, listen_address, "Where to listen; :8080 is every interface. Default: 127.0.0.1:8080.", variable="MCP_ADDR"
    )
    mcp_path: str = setting("/mcp", url_path, "The path of the MCP endpoint.", variable="MCP_HTTP_PATH")
    stateless: bool = setting(False, lenient_switch, "Keep no MCP sessions.", variable="MCP_STATELESS")
    json_response: bool = setting(
        False, lenient_switch, "Answer MCP calls with JSON, never an event stream.", variable="MCP_JSON_RESPONSE"
    )
    base_path: str = setting("", url_prefix, "A prefix for every route, behind a proxy.", variable="BASE_PATH")
    public_url: str | None = setting(None, http_url, "The URL by which clients reach the server, behind a proxy.")
    trusted_proxies: tuple[str, ...] = setting(
        (),
        ListOf(address_range),
        "Addresses or ranges whose X-Forwarded headers are believed.",
        flag="--trusted-proxy",
    )
    # Tokens have no flags, because any user of the machine can read a command line.
    auth_token: str | None = setting(
        None, token_text, "An agent token. Default: generated and kept.", variable="MCP_AUTH_TOKEN", flag=None
    )
    owner_token: str | None = setting(None, token_text, "The owner's token. Default: generated and kept.", flag=None)
    metrics_token: str | None = setting(None, token_text, "A token that reads /metrics and nothing else.", flag=None)
    no_auth: bool = setting(False, switch, "Treat a request with no token as an agent's. Loopback only.")
    allowed_hosts: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Names that clients may use for this server, besides localhost.", flag="--allowed-host"
    )
    allowed_origins: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Other origins whose requests are accepted.", flag="--allowed-origin"
    )
    tls_cert: Path | None = setting(None, local_path, "A PEM certificate chain; turns on HTTPS.")
    tls_key: Path | None = setting(None, local_path, "Its private key, if that is in a file of its own.")
    runtime: str = setting(
        "namespaces" if sys.platform == "linux" else "docker",
        plain_text,
        "What runs boxes: namespaces (the default on Linux), docker (elsewhere), kubernetes, host, or a plug-in.",
    )
    image: str | None = setting(
        None, plain_text, "The image of a box that names none. Default: host; in containers, python:3.12."
    )
    template: str | None = setting(None, plain_text, "The template of a box that names neither one nor an image.")
    agent_images: tuple[str, ...] = setting(
        (),
        ListOf(plain_text),
        "Images that agents may pull with your credentials, such as example.com/team/*.",
        flag="--agent-image",
    )
    oci_runtime: str | None = setting(None, plain_text, "On docker, what runs containers, such as runsc for gVisor.")
    kit_image: str | None = setting(
        None, plain_text, "On docker and kubernetes, an image with Python to make the guest from."
    )
    root: Path | None = setting(
        None, local_path, "The default box's workspace. Default: the current folder.", variable="SANDBOX_ROOT"
    )
    shell: str = setting("bash", plain_text, "The shell that runs commands.", variable="SANDBOX_SHELL")
    pass_env: tuple[str, ...] = setting(
        (),
        ListOf(plain_text),
        "The server's variables that commands get, such as GH_TOKEN or AWS_*. Never its settings.",
    )
    file_scope: str = setting(
        "workspace", one_of("workspace", "box"), "What MCP's file tools and cwd reach: workspace or box."
    )
    writable_git: bool = setting(False, switch, "Let boxes change .git/hooks and .git/config in mounted folders.")
    review: bool = setting(False, switch, "Hold what the default box writes in its workspace until you apply it.")
    auto_snapshot_seconds: int = setting(
        0, whole(0), "Snapshot a box before a change if its last snapshot is this old; 0 is never."
    )
    snapshots_mb: int = setting(20_480, whole(0), "Agents get no more snapshots once all of them take this much.")
    history_days: int = setting(14, whole(1, 3650), "How long timelines and automatic snapshots are kept.")
    timeline_events: int = setting(20_000, whole(100), "The most events in one box's timeline. The oldest go first.")
    carry_over: bool = setting(True, switch, "Bring your toolchains, git identity and package mirrors into boxes.")
    host_folders: tuple[Path, ...] = setting(
        (), ListOf(local_path), "More folders of programs for the host image, read-only.", flag="--host-folder"
    )
    network: str = setting(
        "public", one_of("public", "allowlist", "none"), "The network of new boxes: public, allowlist or none."
    )
    allow: tuple[str, ...] = setting(
        (), ListOf(plain_text), "Hosts or ranges, private ones too, that boxes may reach; or packages."
    )
    host_ports: tuple[int, ...] = setting(
        (),
        ListOf(whole(1, 65535)),
        "Ports of this machine's loopback that boxes may reach.",
        flag="--host-port",
    )
    private_ranges: tuple[str, ...] = setting(
        (), ListOf(address_range), "More addresses that count as private, such as a cluster's.", flag="--private-range"
    )
    memory_mb: int | None = setting(
        None, whole(0), "Each box's memory; 0 is no limit. Default: half the machine's; on kubernetes, 2048."
    )
    cpus: float | None = setting(None, amount, "Each box's CPUs; 0 is no limit. Default: an equal share when busy.")
    processes: int | None = setting(None, whole(0), "Each box's processes and threads; 0 is no limit. Default: 4096.")
    disk_mb: int | None = setting(None, whole(0), "Each box's own files; 0 is no limit. Default: half the free disk.")
    max_boxes: int = setting(2000, whole(1), "The most boxes, running or not.")
    spare_boxes: int = setting(2, whole(0, 1000), "Boxes that are started ahead on namespaces, like the last created.")
    quota_boxes: int = setting(0, whole(0, 1 << 30), "The most boxes of each agent token; 0 is no limit.")
    quota_memory_mb: int = setting(0, whole(0), "The most that their memory limits add up to; 0 is no limit.")
    quota_cpus: float = setting(0, amount, "The most that their CPU limits add up to; 0 is no limit.")
    max_commands: int = setting(256, whole(1, 1000), "The most commands running at once in one box.")
    max_body_mb: int = setting(64, whole(1), "The largest JSON request, and the largest file read or edited as text.")
    max_upload_mb: int = setting(102_400, whole(1), "The largest upload.")
    max_output_chars: int = setting(30_000, whole(200, 1 << 21), "How much of a command's output MCP returns at once.")
    max_read_kb: int = setting(1024, whole(1), "How much of a file ReadFile returns at once.")
    recording_mb: int = setting(24, whole(0), "The most that one terminal's recording takes; 0 records nothing.")
    smyth_image: str = setting("ubuntu:latest", plain_text, "The image that SpawnContainer tries first.")
    smyth_buffer_chars: int = setting(10_000, whole(2, 1_000_000), "The size of the buffer that Smyth's tools return.")
    browser_mode: str = setting(
        "auto",
        one_of("auto", "headless", "desktop"),
        "Where the browser starts; auto is the desktop if that is running.",
    )
    browser_args: tuple[str, ...] = setting((), words, "More arguments for Chromium.")
    browser_masking: bool = setting(False, switch, "Hide from pages that the browser is automated.")
    confine_browser_driver: bool = setting(
        True, switch, "On Linux, refuse to run Playwright's driver outside bubblewrap."
    )
    screen_size: tuple[int, int] = setting(
        (1280, 800), screen_dimensions, "The desktop's size, and a headless browser's."
    )
    preview_domain: str | None = setting(None, domain_name, "A domain whose every subdomain leads here, for previews.")
    preview_addr: tuple[str, int] | None = setting(
        None, listen_address, "The first of 100 ports for previews, in place of subdomains. Default: the next port."
    )
    accounts_box: str = setting(
        "accounts",
        plain_text,
        "The box whose browser is signed in. Any but `accounts` shares the sign-ins with agents.",
    )
    read_only_accounts: tuple[str, ...] = setting(
        (), ListOf(one_of(*ACCOUNTS, "all")), "Accounts that send and change nothing.", flag="--read-only-account"
    )
    approve_sends: tuple[str, ...] = setting(
        (), ListOf(one_of(*ACCOUNTS, "all")), "Accounts whose every send waits for your approval."
    )
    allowed_recipients: tuple[str, ...] = setting(
        (),
        ListOf(recipient_rule),
        "ACCOUNT:RECIPIENT. An account that is named here sends to nobody else.",
        flag="--allowed-recipient",
    )
    phone_region: str | None = setting(None, plain_text, "The country of phone numbers that have no +, such as GB.")
    outlook_url: str | None = setting(None, http_url, "Where Outlook on the web is.", variable="OUTLOOK_URL")
    openmessage_url: str | None = setting(None, http_url, "An OpenMessage server, for Google Messages.")
    openmessage_token: str | None = setting(None, token_text, "Its bearer token.", flag=None)
    adb_host: str | None = setting(
        None, plain_text, "An Android device or emulator to connect to.", variable="ADB_HOST"
    )
    adb_port: int = setting(5555, whole(1, 65535), "Its port.", variable="ADB_PORT")
    adb_serial: str | None = setting(None, plain_text, "The device to use, if adb has several.", variable="ADB_SERIAL")
    legacy_ports: bool = setting(False, switch, "Also listen on Agent Sandbox's ports: 8091, 8079, 9222, 8081, 7007.")
    keep_boxes: bool = setting(False, switch, "Leave boxes running when the server ends.")
    idle_exit_seconds: float = setting(
        0, amount, "End the server after this long with no request and no box running; 0 is never."
    )
    log_format: str = setting("text", one_of("text", "json"), "text, or json for an object a line and no banner.")
    log_requests: bool = setting(False, switch, "Log each request, without its query. The debug level does too.")
    log_level: str = setting("info", one_of("debug", "info", "warning", "error"), "debug, info, warning or error.")


@dataclasses.dataclass(frozen=True)
class Option:
    """How one setting is spelt and read."""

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
    for field in sorted(
        dataclasses.fields(Settings), key=lambda field: field.kw_only is True
    )  # the kubernetes ones last
}
