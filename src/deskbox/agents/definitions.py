"""The data files that describe agents: the built-in ones, and the owner's in DESKBOX_HOME/agents."""

import tomllib
from pathlib import Path, PurePosixPath
from typing import Annotated

from pydantic import AfterValidator, Field, JsonValue, ValidationError

from ..base import validation
from ..base.errors import DeskboxError
from ..guest.shared.text import decode
from ..state.sign_in import TokenUrl, UrlPatterns
from ..state.spec import Environment, StrictModel, SystemText
from ..state.vault import Hosts
from . import files


def _in_home(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or parts[0] in ("/", "~") or ".." in parts:
        raise ValueError("write a path below the home folder, such as .claude/skills")
    return "/".join(parts)


HomePath = Annotated[SystemText, AfterValidator(_in_home)]
Variable = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,127}$")]
KeyPath = Annotated[list[str], Field(min_length=1)]
"""The keys that lead to a value in a settings file. The last may also be an item of a list."""
Document = dict[str, JsonValue]


class SettingsFile(StrictModel):
    """A JSON or TOML file of the person's, which is merged into the box's."""

    only: list[str] | None = None
    """The top-level keys that come along. Default: all."""
    drop: list[KeyPath] = []
    """What would not work in a box."""
    plain: list[KeyPath] = []
    """What is no credential, although it looks like one."""
    variables: str | None = None
    """The top-level key under which the file sets environment variables."""
    set: Document = {}
    """What the box's file always says."""


class SavedValue(StrictModel):
    file: HomePath
    key: KeyPath
    """`{name}` stands for the file's top-level setting of that name."""
    when: Document = {}
    """What the settings beside it must say."""


class ApiKey(StrictModel):
    hosts: Hosts
    base_url: Variable | None = None
    """The environment variable that names another server than `hosts`."""
    saved_base_url: list[SavedValue] = []
    """Where the agent's settings may name one."""
    saved: list[SavedValue] = []
    """Where the agent on the machine keeps the key, if it is not in the environment."""
    set: dict[HomePath, Document] = {}
    """What the box's settings files say while this key is in use."""


class SignIn(StrictModel):
    """An agent's OAuth login to a subscription."""

    args: list[SystemText]
    """The arguments with which it logs in and exits, without a browser that can reach the box."""
    env: Environment = {}
    """Environment variables for the login."""
    optional: bool = False
    """Whether it works without a key or a sign-in, so that none is offered."""
    file: HomePath
    """Where it saves the tokens. The next fields name the values in that file."""
    access_token: KeyPath
    refresh_token: KeyPath
    id_token: KeyPath | None = None
    expires_ms: KeyPath | None = None
    keep: list[KeyPath] = []
    """The other values that it needs, none of which may be secret."""
    token_url: TokenUrl
    urls: UrlPatterns
    """The only requests that get the access token."""
    set: dict[HomePath, Document] = {}
    """What the box's settings files say during the login, and while the sign-in is in use."""


class Agent(StrictModel):
    title: str
    command: Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$")]
    args: list[SystemText] = []
    """The arguments for its unattended mode, which come before the person's."""
    npm: Annotated[str, Field(pattern=r"^(@[\w.-]+/)?\w[\w.-]*$")] | None = None
    """The package to install, if the machine has no agent that the box can use."""
    install: SystemText | None = None
    """A shell script that installs it instead."""
    package_file: str | None = None
    """A file that marks the top of an installation which is neither one executable nor an npm package."""
    env: Environment = {}
    pass_env: list[Variable] = []
    """The person's environment variables that it gets as they are."""
    folders: dict[HomePath, Variable] = {}
    """The environment variables by which the person may have moved a folder out of its usual place."""
    copy_paths: list[HomePath] = Field([], alias="copy")
    """Files and folders that the box gets copies of. A name may have `*`."""
    files: dict[HomePath, str] = {}
    """The text of files that are written in the box if it lacks them."""
    settings: dict[HomePath, SettingsFile] = {}
    keys: dict[Variable, ApiKey] = {}
    """By the environment variable that holds each."""
    sign_in: SignIn | None = None

    @property
    def variables(self) -> list[str]:
        """The person's environment variables that matter to this agent."""
        base_urls = (key.base_url for key in self.keys.values() if key.base_url)
        return list(dict.fromkeys([*self.keys, *base_urls, *self.pass_env, *self.folders.values()]))


def load(home: Path, name: str) -> Agent:
    known = files.by_name(home)
    if name not in known:
        raise DeskboxError("not_found", f"There is no agent {name[:80]!r}. The agents are {', '.join(known)}.")
    try:
        return Agent.model_validate(tomllib.loads(decode(known[name].read_bytes())))
    except ValidationError as error:
        problem = validation.first_problem(error)
    except (OSError, ValueError) as error:
        problem = f"{error}."
    raise DeskboxError("invalid_settings", f"Cannot use {known[name]}: {problem} Correct it, and try again.")
