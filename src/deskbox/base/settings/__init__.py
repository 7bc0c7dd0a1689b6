"""The server's settings. The command line imports this, so it stays light."""

from .loading import load, passed_env, read_toml, value_of
from .table import OPTIONS, Settings
from .values import ACCOUNTS, Account, ListOf, lenient_switch, switch

__all__ = [
    "ACCOUNTS",
    "OPTIONS",
    "Account",
    "ListOf",
    "Settings",
    "lenient_switch",
    "load",
    "passed_env",
    "read_toml",
    "switch",
    "value_of",
]
