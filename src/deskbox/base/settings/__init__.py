"""The server's settings. The command line imports this, so it stays light."""

from .loading import load, passed_env, read_toml, value_of
from .table import OPTIONS, Settings
from .values import ACCOUNTS, Account

__all__ = ["ACCOUNTS", "OPTIONS", "Account", "Settings", "load", "passed_env", "read_toml", "value_of"]
